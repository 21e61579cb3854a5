# Sourced by the other scripts. Makes the Python environment, finds protoc, and defines `build`.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${FULMEN_VENV:-$root/.venv}
cd "$root"
export FULMEN_BIN_DIR=${CARGO_TARGET_DIR:-$root/target}/release

# Installs packages into the project's virtual environment, making it first if need be.
pip_install() {
    if [ ! -x "$venv/bin/pip" ]; then
        python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed")'
        python3 -m venv "$venv"
    fi
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$@"
}

need_python_tools() {
    local list=${1:-requirements.txt}
    if ! cmp -s "$list" "$venv/requirements.txt"; then
        echo "Installing Python packages into $venv" >&2
        pip_install -r "$list"
        cp "$list" "$venv/requirements.txt"
    fi
}

# An environment for each older PySpark that the tests run.
need_older_clients() {
    export FULMEN_OLDER_CLIENTS=$venv/clients
    for list in tests/clients/*.txt; do
        local folder=$FULMEN_OLDER_CLIENTS/$(basename "$list" .txt)
        venv=$folder need_python_tools "$list"
    done
}

# Apache Spark's jars and a JDK, for the tests of jar jobs.
need_spark() {
    export FULMEN_TEST_SPARK_HOME=${FULMEN_TEST_SPARK_HOME:-$venv/spark/pyspark}
    if [ ! -d "$FULMEN_TEST_SPARK_HOME/jars" ]; then
        echo "Installing Apache Spark into $venv/spark" >&2
        pip_install --no-deps --no-compile --target "$venv/spark" 'pyspark~=4.3.0'
    fi
    if ! command -v javac >/dev/null; then
        echo "The tests need a JDK, 17 or later, on PATH; Debian's package is default-jdk-headless" >&2
        return 1
    fi
}

need_protoc() {
    if [ -n "${PROTOC:-}" ] || command -v protoc >/dev/null; then
        return
    fi
    export PROTOC=$venv/bin/protoc
    if [ ! -x "$PROTOC" ]; then
        echo "Installing protoc into $venv" >&2
        pip_install grpcio-tools
        printf '#!/bin/sh\nexec "$(dirname "$0")/python" -m grpc_tools.protoc "$@"\n' >"$PROTOC"
        chmod +x "$PROTOC"
    fi
}

# Every script builds the whole workspace, so that all share one set of compiled dependencies.
build() {
    need_protoc
    cargo build --release --workspace --locked
}
