"""Jar jobs, with a real JVM and the Apache Spark that scripts/test installs."""

import os
import subprocess
import zipfile
from pathlib import Path

import pytest
from conftest import DEADLINE
from workloads import Project

from controlplane import ControlPlane

RUNTIME = "spark.dataproc.lightningEngine.runtime"


@pytest.fixture(scope="module")
def run_jar(tmp_path_factory):
    home, folder = os.environ.get("FULMEN_TEST_SPARK_HOME"), tmp_path_factory.mktemp("jar")
    assert home, "FULMEN_TEST_SPARK_HOME must name an Apache Spark, as it does under scripts/test"
    sources = (Path(__file__).parent / "jvm").glob("*.java")
    subprocess.run(
        ["javac", "-proc:none", "-cp", f"{home}/jars/*", "-d", folder, *sources], check=True, timeout=DEADLINE
    )
    with zipfile.ZipFile(folder / "jobs.jar", "w") as jar:
        jar.writestr("META-INF/MANIFEST.MF", "Manifest-Version: 1.0\r\nMain-Class: Frames\r\n")
        for path in folder.glob("*.class"):
            jar.write(path, path.name)
    plane = ControlPlane(env={"SPARK_HOME": home})

    def run(job):
        ended = project.job_end(project.submit("c", sparkJob=job(uri)))
        return ended, project.output(ended)

    try:
        project = Project(plane)
        project.finish(project.create_cluster("c", {RUNTIME: "native"}))
        uri = project.stage("jobs.jar", (folder / "jobs.jar").read_bytes())
        yield run
    finally:
        plane.stop()


def test_a_jar_of_dataframes_is_a_client_of_fulmen(run_jar):
    job, output = run_jar(lambda uri: {"mainJarFileUri": uri, "args": ["100"]})
    assert "4950 native" in output
    assert job["sparkJob"]["properties"]["spark.fulmen.ranOn"] == "fulmen"


def test_a_jar_of_rdds_runs_on_apache_spark_and_says_so(run_jar):
    job, output = run_jar(lambda uri: {"mainClass": "Rdds", "jarFileUris": [uri]})
    assert "sum 6" in output and "Apache Spark" in job["status"]["details"]
    shown = job["sparkJob"]["properties"]
    assert [shown[key] for key in ["spark.fulmen.ranOn", "spark.dataproc.engine", RUNTIME]] == [
        "apacheSpark",
        "default",
        "default",
    ]
