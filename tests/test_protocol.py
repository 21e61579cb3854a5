"""Sessions and operations: streaming, reattaching, interrupting and expiry."""

import os
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pyarrow as pa
import pyspark.sql.connect.proto as pb
import pytest
from conftest import DEADLINE, Server, eventually, raises, rows
from pyspark.errors import AnalysisException
from pyspark.errors.exceptions.connect import SparkException

ENDLESS = "SELECT count(*) FROM range(1000000000000000) WHERE id % 1000003 = 5"
EXECUTE_PLAN = "/spark.connect.SparkConnectService/ExecutePlan"
State = pb.GetStatusResponse.OperationStatus


class RawSession:
    """Makes the calls that PySpark makes only when its connection fails."""

    def __init__(self, server):
        self.stub = pb.SparkConnectServiceStub(grpc.insecure_channel(server.url.removeprefix("sc://")))
        self.id = str(uuid.uuid4())

    def call(self, method, **fields):
        request = getattr(pb, f"{method}Request")(**{"session_id": self.id} | fields)
        return getattr(self.stub, method)(request, timeout=DEADLINE)

    def execute(self, sql, reattachable=True, operation=None):
        operation = operation or str(uuid.uuid4())
        options = [{"reattach_options": {"reattachable": reattachable}}]
        plan = {"root": {"sql": {"query": sql}}}
        return operation, self.call("ExecutePlan", plan=plan, operation_id=operation, request_options=options)

    def state(self, operation):
        return self.call("GetStatus", operation_status={"operation_ids": [operation]}).operation_statuses[0].state


def first_column(responses):
    batches = [response.arrow_batch.data for response in responses if response.HasField("arrow_batch")]
    return pa.concat_tables(pa.ipc.open_stream(batch).read_all() for batch in batches)[0]


def running_operations(spark):
    statuses = spark.client._get_operation_statuses().operation_statuses
    return [status.operation_id for status in statuses if status.state == State.OPERATION_STATE_RUNNING]


def test_a_large_result_arrives_whole_and_in_order(server, mode):
    table = server.session(mode).sql("SELECT id, concat('number ', id) FROM range(1500000)").toArrow()
    assert table[0].num_chunks > 1
    assert table[0].to_pylist() == list(range(1500000))
    assert table[1][-1].as_py() == "number 1499999"


def test_a_huge_value_arrives_in_chunks(spark):
    assert spark.sql("SELECT repeat('ab', 20000000 + CAST(id AS INT)) FROM range(1)").first()[0] == "ab" * 20000000


def test_messages_are_sized_by_the_bytes_that_rows_take(server):
    # Inside the engine, all rows share one copy of the text.
    _, stream = RawSession(server).execute("SELECT id, array(repeat('x', 100000)) FROM range(300)")
    responses = list(stream)
    assert max(response.ByteSize() for response in responses) < 5 << 20
    assert first_column(responses).to_pylist() == list(range(300))


def test_a_checked_query_is_sent_back_to_a_client_that_needs_it(server):
    query = pb.Relation(sql={"query": "SELECT 1"})
    [response] = RawSession(server).call("ExecutePlan", plan={"command": {"sql_command": {"input": query}}})
    assert response.sql_command_result.relation == query


def test_an_endless_result_streams_and_stops_with_its_reader(server, mode):
    spark = server.session(mode)
    iterator = spark.range(10**15).toLocalIterator()
    assert [next(iterator).id for _ in range(3)] == [0, 1, 2]
    iterator.close()
    del iterator
    eventually(lambda: not running_operations(spark))


def test_a_client_reattaches_where_it_left_off(server):
    client = RawSession(server)
    operation, stream = client.execute("SELECT id FROM range(3000000)")
    received = [next(stream), next(stream)]
    stream.cancel()
    client.call("ReleaseExecute", operation_id=operation, release_until={"response_id": received[0].response_id})
    with pytest.raises(grpc.RpcError, match="POSITION_NOT_AVAILABLE"):
        next(client.call("ReattachExecute", operation_id=operation))

    received += client.call("ReattachExecute", operation_id=operation, last_response_id=received[-1].response_id)
    assert received[-1].HasField("result_complete")
    assert first_column(received).to_pylist() == list(range(3000000))

    client.call("ReleaseExecute", operation_id=operation, release_all={})
    assert client.state(operation) == State.OPERATION_STATE_SUCCEEDED
    with pytest.raises(grpc.RpcError, match="OPERATION_NOT_FOUND"):
        next(client.call("ReattachExecute", operation_id=operation))
    with pytest.raises(grpc.RpcError, match="OPERATION_ALREADY_EXISTS"):
        next(client.execute("SELECT 1", operation=operation)[1])


def test_a_query_that_is_not_reattachable_ends_with_its_stream(server):
    client = RawSession(server)
    operation, stream = client.execute(ENDLESS, reattachable=False)
    stream.initial_metadata()
    assert client.state(operation) == State.OPERATION_STATE_RUNNING
    stream.cancel()
    eventually(lambda: client.state(operation) == State.OPERATION_STATE_CANCELLED)


@pytest.mark.parametrize("by", ["all", "tag", "id"])
def test_interrupt(server, mode, by):
    spark = server.session(mode)
    assert spark.interruptAll() == []

    def run():
        spark.addTag("slow")
        spark.sql(ENDLESS).collect()

    def endless_operation():
        # The first operation, which only checks the query, ends by itself.
        known = spark.client._get_operation_statuses().operation_statuses
        return len(known) == 2 and running_operations(spark)

    with ThreadPoolExecutor() as pool:
        query = pool.submit(run)
        try:
            [operation] = eventually(endless_operation)
            assert spark.interruptTag("other") == server.session().interruptAll() == []
            interrupt = {
                "all": spark.interruptAll,
                "tag": lambda: spark.interruptTag("slow"),
                "id": lambda: spark.interruptOperation(operation),
            }
            assert interrupt[by]() == [operation]
            with raises(SparkException, "OPERATION_CANCELED"):
                query.result(DEADLINE)
        finally:
            spark.interruptAll()
    assert spark.range(3).count() == 3


def test_the_server_answers_while_operators_hold_every_core(start, mode, tpch):
    server = start(Server, "--tables", tpch, *(f"--conf={key}={value}" for key, value in mode.items()))
    # Each row meets a third of the table and matches none, so the join has no output at which to pause. Prices
    # hardly repeat, so grouping them first does not shorten it.
    busy = """
        WITH many AS (SELECT l_returnflag AS flag, l_extendedprice + id AS price FROM lineitem, range(20))
        SELECT count(*) FROM many a JOIN many b ON a.flag = b.flag AND a.price * b.price < 0
    """
    client = RawSession(server)
    streams = [client.execute(busy)[1] for _ in range(min(os.cpu_count(), 8) + 1)]
    for stream in streams:
        stream.initial_metadata()
    other = server.session()
    assert [rows(other.sql(f"SELECT {n}")) for n in range(20)] == [[(n,)] for n in range(20)]
    assert len(client.call("Interrupt", interrupt_type="INTERRUPT_TYPE_ALL").interrupted_ids) == len(streams)
    assert other.table("lineitem").distinct().count() == 60175


def test_sessions_share_only_global_views(server):
    first, second = server.session({"my.key": "first"}), server.session()
    first.range(1).createTempView("mine")
    first.range(2).createGlobalTempView("ours")
    assert second.conf.get("my.key", None) is None
    with raises(AnalysisException, "TABLE_OR_VIEW_NOT_FOUND"):
        second.table("mine").collect()
    assert second.table("global_temp.ours").count() == 2
    assert second.catalog.dropGlobalTempView("ours")

    copy = first.cloneSession()
    first.catalog.dropTempView("mine")
    assert (copy.conf.get("my.key"), copy.table("mine").count()) == ("first", 1)
    copy.stop()


def test_queries_run_side_by_side(server):
    def total(count):
        return rows(server.session().sql(f"SELECT sum(id) FROM range({count})"))[0][0]

    counts = range(100000, 100016)
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(total, counts)) == [count * (count - 1) // 2 for count in counts]


def test_releasing_a_session_stops_its_queries(server):
    client = RawSession(server)
    _, stream = client.execute(ENDLESS)
    stream.initial_metadata()
    client.call("ReleaseSession")
    with pytest.raises(grpc.RpcError, match="OPERATION_CANCELED"):
        next(stream)
    with pytest.raises(grpc.RpcError, match="SESSION_CLOSED"):
        next(client.execute("SELECT 1")[1])


def test_what_a_vanished_client_leaves_is_freed(start):
    timeouts = ["spark.connect.execute.manager.detachedTimeout", "spark.connect.session.manager.defaultSessionTimeout"]
    server = start(Server, *(f"--conf={key}=200ms" for key in timeouts), env={"FULMEN_LOG": "fulmen_driver=info"})
    client = RawSession(server)
    _, stream = client.execute(ENDLESS)
    stream.initial_metadata()
    stream.cancel()
    server.wait_for("closing an idle session")
    with pytest.raises(grpc.RpcError, match="SESSION_CLOSED"):
        client.call("Config", operation={"get_all": {}})


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"session_id": "nonsense", "plan": {"root": {}}}, "INVALID_HANDLE.FORMAT"),
        ({"client_observed_server_side_session_id": str(uuid.uuid4())}, "SESSION_CHANGED"),
        ({}, "plan is missing"),
        ({"plan": {"root": {"filter": {}}}}, "input relation is missing"),
        ({"plan": {"root": {"local_relation": {"data": b"\xff\xff\xff\xff\x08\0\0\0not Arrow"}}}}, "cannot be read"),
        ({"plan": {"root": {"range": {"end": 5, "step": 0}}}}, "step"),
    ],
)
def test_a_malformed_request_is_refused(server, fields, error):
    with pytest.raises(grpc.RpcError, match=error):
        next(RawSession(server).call("ExecutePlan", **fields))


def nested(tags):
    """The bytes of a message in which the field of each tag holds that of the next."""
    headers, size = [], 0
    for tag in reversed(tags):
        header, rest = bytearray([tag]), size
        while rest >= 128:
            header.append(rest & 127 | 128)
            rest >>= 7
        headers.append(bytes(header) + bytes([rest]))
        size += len(headers[-1])
    return b"".join(reversed(headers))


@pytest.mark.parametrize("levels", [3_000, 500_000])
def test_a_plan_that_nests_too_deeply_is_refused(server, levels):
    limit, its_input, plan, root = 8 << 3 | 2, 1 << 3 | 2, 3 << 3 | 2, 1 << 3 | 2
    body = nested([plan, root] + [limit, its_input] * levels)
    request = pb.ExecutePlanRequest(session_id=str(uuid.uuid4())).SerializeToString() + body
    execute = grpc.insecure_channel(server.url.removeprefix("sc://")).unary_stream(EXECUTE_PLAN)
    with pytest.raises(grpc.RpcError, match="may nest 2500"):
        next(execute(request, timeout=DEADLINE))
    assert first_column(RawSession(server).execute("SELECT 1")[1]).to_pylist() == [1]


def test_a_long_query_reports_its_progress(server):
    client = RawSession(server)
    client.call(
        "Config", operation={"set": {"pairs": [{"key": "spark.connect.progress.reportInterval", "value": "20"}]}}
    )
    operation, responses = client.execute(ENDLESS)
    stages = (stage for response in responses for stage in response.execution_progress.stages)
    assert any(0 < stage.num_completed_tasks < stage.num_tasks for stage in stages)
    client.call("ReleaseExecute", operation_id=operation, release_all={})


def send_artifact(client, name, data=b"text", crc=None):
    artifact = {"name": name, "data": {"data": data, "crc": zlib.crc32(data) if crc is None else crc}}
    request = pb.AddArtifactsRequest(session_id=client.id, batch={"artifacts": [artifact]})
    return client.stub.AddArtifacts(iter([request]), timeout=DEADLINE).artifacts[0].is_crc_successful


def has_artifact(client, name):
    request = pb.ArtifactStatusesRequest(session_id=client.id, names=[name])
    return client.stub.ArtifactStatus(request, timeout=DEADLINE).statuses[name].exists


def test_artifacts_belong_to_their_session(start, tmp_path):
    server = start(Server, env={"TMPDIR": str(tmp_path)})
    owner, other = RawSession(server), RawSession(server)
    assert send_artifact(owner, "files/a.txt") and send_artifact(owner, "files/a.txt")
    assert not send_artifact(owner, "files/damaged.txt", crc=1)
    assert [has_artifact(owner, "files/a.txt"), has_artifact(other, "files/a.txt")] == [True, False]
    assert not has_artifact(owner, "files/damaged.txt")
    for name, error in [
        ("files/a.txt", "ARTIFACT_ALREADY_EXISTS"),
        ("files/../../a.txt", "INVALID_ARTIFACT_PATH"),
        (str(tmp_path / "a.txt"), "INVALID_ARTIFACT_PATH"),
        ("jars/a.jar", "no JVM"),
    ]:
        with pytest.raises(grpc.RpcError, match=error):
            send_artifact(owner, name, b"other text")
    [folder] = tmp_path.glob("fulmen-session-*")
    assert folder.stat().st_mode & 0o777 == 0o700
    assert [path.name for path in folder.rglob("*") if path.is_file()] == ["a.txt"]
    owner.call("ReleaseSession")
    eventually(lambda: not folder.exists())
    send_artifact(other, "files/b.txt")
    server.stop()
    assert not list(tmp_path.glob("fulmen-session-*"))
