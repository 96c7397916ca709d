# Sourced from the repository's root. Leaves a JDK and .venv, with flintml and its jar, on the PATH.

source ci/tools.sh

install_flintml() { # Again only when the dependencies or the jar's sources have changed.
  local stamp=.venv/flintml.stamp wanted
  wanted=$(find pyproject.toml hatch_build.py jvm -type f ! -name '*.pyc' | sort | xargs cat | cksum)
  if [[ $(cat $stamp 2>/dev/null) != "$wanted" || ! -f python/flintml/spark/classic/flintml.jar ]]; then
    echo "Installing flintml and its dependencies in .venv." >&2
    python -m pip install -q --disable-pip-version-check uv >&2
    # uv takes a third of pip's time. The variable spares it installing what compiles kernels.
    FLINTML_PRECOMPILE=none uv pip install -q --python .venv -e '.[dev]' >&2
    echo "$wanted" >$stamp
  fi
}

install_flintml
