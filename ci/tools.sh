# Sourced from the repository's root. Sets JAVA_HOME, and puts .venv, perhaps empty, on the PATH.

has_jdk() { # Spark 4 needs Java 17 or later, and 3.5 at most 17.
  local version
  version=$("$1" -version 2>&1 | sed -n 's/^javac \([0-9]*\).*/\1/p')
  [[ ${version:-0} -ge 17 && $version -le ${newest_jdk:-99} ]]
}

install_jdk() {
  echo "Found no suitable JDK, so installing JDK 17." >&2
  local conda
  if conda=$(command -v micromamba || command -v mamba || command -v conda); then
    "$conda" create -y -q -p "$PWD/.jdk" --override-channels -c conda-forge openjdk=17 >&2
  elif [[ $EUID -eq 0 ]] && command -v apt-get >/dev/null; then
    apt-get update -q >&2
    apt-get install -y -q openjdk-17-jdk-headless >&2 ||
      apt-get install -y -q default-jdk-headless >&2
  else
    python -m pip install -q install-jdk
    python -c 'import jdk; jdk.install("17", path=".jdk")'
  fi
}

use_jdk() {
  local javac
  for javac in "${JAVA_HOME:+$JAVA_HOME/bin/javac}" "$(command -v javac)" \
    .jdk/lib/jvm/bin/javac .jdk/*/bin/javac .jdk/*/Contents/Home/bin/javac /usr/lib/jvm/*/bin/javac; do
    if [[ -x $javac ]] && has_jdk "$javac"; then
      JAVA_HOME=$("${javac%c}" -XshowSettings:properties -version 2>&1 | sed -n 's/ *java.home = //p')
      export JAVA_HOME
      return 0
    fi
  done
  return 1
}

if [[ ! -x .venv/bin/pip ]]; then
  "${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 10) and
    "flintml needs Python 3.10 or later. Name one in the variable PYTHON.")' || exit 1
  "${PYTHON:-python3}" -m venv .venv
fi
export PATH="$PWD/.venv/bin:$PATH"
unset PYTHONDONTWRITEBYTECODE # Or each of Spark's workers would compile all that it imports.
if ! use_jdk; then
  install_jdk
  use_jdk || { echo "Could not install a JDK. Install JDK 17 or 21, and set JAVA_HOME." >&2; exit 1; }
fi
