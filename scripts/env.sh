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
        conda_install jdk javac 'openjdk=21'
        export PATH=$venv/jdk/bin:$PATH
    fi
}

# Installs programs from conda-forge into a folder beside the Python environment, unless they are there.
conda_install() {
    local folder=$venv/$1 program=$2
    shift 2
    if [ -x "$folder/bin/$program" ]; then
        return
    elif ! command -v micromamba >/dev/null; then
        echo "The tests need micromamba on PATH, to install $* from conda-forge" >&2
        return 1
    fi
    echo "Installing $* into $folder" >&2
    micromamba create --quiet --yes --prefix "$folder" --channel conda-forge "$@" >/dev/null
}

# That on PATH, such as Debian's etcd-server, or else conda-forge's.
need_etcd() {
    if ! command -v etcd >/dev/null; then
        conda_install etcd etcd etcd
        export PATH=$PATH:$venv/etcd/bin
    fi
}

# gcloud, OpenTofu with Google's provider, and an environment for DataprocSparkSession, which needs an older PySpark.
need_google_clients() {
    export FULMEN_GOOGLE_TOOLS=$venv/google-tools FULMEN_SPARK_SESSION_ENV=$venv/spark-session
    conda_install google-tools tofu google-cloud-sdk=588 opentofu=1.11 terraform-provider-google=7.33
    if ! cmp -s tests/spark-session.txt "$FULMEN_SPARK_SESSION_ENV/requirements.txt"; then
        venv=$FULMEN_SPARK_SESSION_ENV pip_install --no-deps 'dataproc-spark-connect~=1.1'
        venv=$FULMEN_SPARK_SESSION_ENV need_python_tools tests/spark-session.txt
    fi
}

# A browser for the console's tests, and a collector for those of traces.
need_monitoring_tools() {
    conda_install jaeger jaeger-all-in-one jaeger-all-in-one
    export PATH=$PATH:$venv/jaeger/bin
    if ! command -v chromium >/dev/null || ! command -v ip >/dev/null; then
        if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
            echo "The tests need chromium and ip on PATH; Debian's packages are chromium and iproute2" >&2
            return 1
        fi
        echo "Installing chromium and iproute2" >&2
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium fonts-dejavu-core iproute2 >/dev/null
    fi
}

need_compose() {
    if ! command -v docker-compose >/dev/null; then
        conda_install compose docker-compose docker-compose
        export PATH=$PATH:$venv/compose/bin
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
