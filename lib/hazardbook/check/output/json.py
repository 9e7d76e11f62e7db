"""Everything, with a finding for each kernel. This is also what a baseline holds."""

import json

from hazardbook.check.output import Listing
from hazardbook.check.results import Result


def render(result: Result, listing: Listing) -> str:
    return json.dumps(result.as_dict(), indent=1)
