"""Reading the launches that a file's host code makes, from its `<<<...>>>` sites.

A wrong reading would give a false error or a silent pass, so whatever is not certain is unknown.

`syntax` parses the user's own code with tree-sitter, and `global_names` indexes what it declares.
`statements` follows each function that has a site, and `expressions` gives what it meets the
`values` of C++, or terms that stand for them. `paths` knows what holds on the way to a site.
`sites` then decides which compiled kernel each site launches, and with which numbers.
"""
