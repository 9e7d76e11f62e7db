"""Working out each kernel's `Usage`, from its source, a file of launches and the settings."""

from collections.abc import Sequence

from hazardbook.check.inputs.source import Source
from hazardbook.check.launches.choice import MOST_LAUNCHES, could_be, distinct, most_different
from hazardbook.check.launches.parameters import ListedKernel, ParameterNames
from hazardbook.check.launches.read import ReadLaunches
from hazardbook.check.launches.recorded import RecordedLaunches
from hazardbook.check.launches.stated import StatedLaunches
from hazardbook.check.names import some
from hazardbook.check.settings import CheckSettings
from hazardbook.check.usage import Usage


class UsageFinder:
    """Knows how the kernels of one run are launched."""

    def __init__(self, settings: CheckSettings) -> None:
        self._settings, self._names = settings, ParameterNames()
        self._recorded = RecordedLaunches(settings.launches) if settings.launches else None
        self._read, self.stated = ReadLaunches((), ()), StatedLaunches(settings)
        self._most, self._too_many = MOST_LAUNCHES * settings.effort, dict[str, int]()

    def needs_types(self, source: Source) -> bool:
        """Whether anything is known of its kernels' parameters or their arguments."""
        return bool(source.compiled or source.parameters or self._settings.arg or self._recorded)

    def depends_on_other_files(self, source: Source) -> bool:
        """If it does not, its kernels can be asked for before `learn` is called."""
        return bool(source.compiled or self._recorded)

    def learn(
        self, sources: Sequence[Source], builds: Sequence[tuple[Source, str, ListedKernel]]
    ) -> None:
        """Takes in all of the run's sources, and each kernel with its source and architecture."""
        self._read = ReadLaunches(sources, [(source, kernel) for source, _, kernel in builds])
        if self._recorded:
            self._recorded.match((kernel, arch) for _, arch, kernel in builds)

    def of(self, source: Source, kernel: ListedKernel) -> tuple[Usage, bool | None]:
        """The kernel's usage, and whether the program launches it, if that is known."""
        parameters = self._names.declared(source, kernel.symbol, kernel.types)
        launches, launched = self._read.of(source, kernel, parameters)
        launches = launches or source.launches.get(kernel.symbol, [])
        if recorded := self._recorded and self._recorded.of(kernel):
            # A site that the recorded run did not come to is still one of the program's.
            unseen = [site for site in launches if not any(could_be(site, r) for r in recorded)]
            launches, launched = [*recorded, *unseen], True
        launches = distinct(self.stated.laid_over(launches, kernel.name, parameters))
        if len(launches) > self._most:
            self._too_many[kernel.name] = len(launches)
        names = tuple(each.name for each in parameters)
        chosen = tuple(most_different(launches, self._most))
        return Usage(chosen, names if any(names) else ()), launched

    def notices(self) -> list[str]:
        notices = [*self.stated.notices(), *(self._recorded.notices() if self._recorded else ())]
        if self._too_many:
            named = some([f"{name} (of {count:,})" for name, count in self._too_many.items()])
            tried = f"only the {self._most:,} launches that differ most were tried"
            notices.append(f"{tried}, and --effort raises that number: {named}")
        return notices
