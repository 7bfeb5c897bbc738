#!/bin/sh
# ./run.sh        install into .venv, then train and evaluate on the data in params.yaml
# ./run.sh test   install, then run the tests; further arguments go to pytest
# ./run.sh setup  only install
set -eu
cd "$(dirname "$0")"

command=${1:-train}
case "$command" in
    train | test | setup) ;;
    *) echo "Usage: ./run.sh [test [PYTEST ARGUMENTS] | setup]" >&2; exit 2 ;;
esac

if [ ! -x .venv/bin/pip ]; then
    python=${PYTHON:-python3}
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "This needs Python 3.11 or newer. Name one, as in: PYTHON=python3.12 ./run.sh" >&2
        exit 1
    fi
    "$python" -m venv .venv
fi

# LCG_EXTRAS names further extras, as in: LCG_EXTRAS=tensorrt ./run.sh
extras="pipeline,openvino,serve,dev${LCG_EXTRAS:+,$LCG_EXTRAS}"
wanted="$(pwd -P) $extras $(cksum <pyproject.toml)"
if [ "$wanted" != "$(cat .venv/installed 2>/dev/null)" ]; then
    echo "Installing into .venv. The first time takes a few minutes."
    .venv/bin/python -m pip install --quiet --disable-pip-version-check --editable ".[$extras]"
    printf '%s\n' "$wanted" >.venv/installed
fi

# A download comes without .git, and DVC has to be told.
[ -e .git ] || grep -qs no_scm .dvc/config.local || printf '[core]\n    no_scm = true\n' >>.dvc/config.local

case "$command" in
    test)
        shift
        exec .venv/bin/python -m pytest "$@"
        ;;
    train)
        .venv/bin/python -m dvc repro
        printf '\nComposed pictures: %s\nReport:            %s\n' "$PWD/outputs/composed.png" "$PWD/outputs/report/index.html"
        ;;
esac
