# Run a stage in the Python that has this package. DVC does not put its own environment on a stage's PATH.
export LCG_DVC_PID=$PPID
of_dvc=$(tr '\0' '\n' 2>/dev/null <"/proc/$PPID/cmdline" | head -n 1)
case "${of_dvc##*/}" in python*) [ -x "${of_dvc%/*}/lcg" ] || of_dvc= ;; *) of_dvc= ;; esac

for python in "${LCG_PYTHON:-}" "$of_dvc" "$(cat .dvc/python 2>/dev/null)" .venv/bin/python; do
    [ -x "$python" ] && exec "$python" -m "pipeline.stages.$1"
done
exec python3 -m "pipeline.stages.$1"
