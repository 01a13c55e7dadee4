"""What installing an easyconfig's Python packages needs, against what its dependencies and earlier packages bring.

EasyBuild calls pip with --no-deps and --no-build-isolation, so pip enforces no build requirement. A build fails only
for what is really imported, for metadata that the backend refuses, or in the `pip check` of its sanity check.

Reading one source, without running any of it:

source          `SourcePackage`: all that is read, and which files that takes
packaging_files the parsed pyproject.toml, setup.cfg, setup.py and metadata
runtime_needs   the requirements that the installed package will have
build_needs     the backend, its plugins, and what setup.py imports
backends        what we know of each backend: its distribution, and the version that a project's metadata takes
import_names    the name by which the package is imported

The findings:

model           a package as an easyconfig installs it, and the whole of such an installation
build_findings  what a package lacks for being built, and the order of `exts_list`
pip_check       the requirements that are not met in the end
cpu_builds      a CUDA easyconfig that depends on a framework's CPU build
"""
