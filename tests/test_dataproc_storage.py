"""The control plane's buckets, through Cloud Storage's JSON API and as `gs://` in jobs."""

import json
import random
from urllib.parse import quote

import pytest
from workloads import Project, fresh_name

from controlplane import ControlPlane

LIMIT = 40 << 20


@pytest.fixture(scope="module")
def plane():
    running = ControlPlane("--max-object-mb", LIMIT >> 20)
    yield running
    running.stop()


def upload(plane, bucket, name, data, query=""):
    return plane.send(
        "POST", f"/upload/storage/v1/b/{bucket}/o?uploadType=media&name={quote(name, safe='')}{query}", data
    )


def download(plane, bucket, name, **headers):
    return plane.send("GET", f"/storage/v1/b/{bucket}/o/{quote(name, safe='')}?alt=media", headers=headers)


@pytest.mark.parametrize("size", [100, 2 << 20])
def test_any_range_of_an_object_is_read(plane, size):
    bucket, name, data = fresh_name(), "a b/é&<%41>.html", random.Random(size).randbytes(size)
    assert json.loads(upload(plane, bucket, name, data)[2])["size"] == str(size)
    for asked, expected in [("0-0", data[:1]), ("10-", data[10:]), ("-7", data[-7:]), (f"90-{10**19}", data[90:])]:
        assert download(plane, bucket, name, Range=f"bytes={asked}")[::2] == (206, expected)
    assert download(plane, bucket, name, Range=f"bytes={size}-")[0] == 416
    status, headers, content = download(plane, bucket, name)
    assert (status, content) == (200, data)
    # As a page, it would have the server's origin and could submit jobs.
    assert (headers["Content-Disposition"], headers["X-Content-Type-Options"]) == ("attachment", "nosniff")


def test_objects_are_listed_by_folder_replaced_on_condition_and_deleted(plane):
    bucket, pages, token = fresh_name(), [], ""
    for name in ["d/a", "d/b/1", "d/b/2", "d/b/3", "d/c", "e"]:
        upload(plane, bucket, name, b"old")
    while token is not None:
        page = plane.rest(
            "GET", f"/storage/v1/b/{bucket}/o?prefix=d/&delimiter=/&maxResults=2&pageToken={quote(token)}"
        )
        pages.append([item["name"] for item in page["items"]] + page["prefixes"])
        token = page.get("nextPageToken")
    assert pages == [["d/a", "d/b/"], ["d/c"]]

    generation = plane.rest("GET", f"/storage/v1/b/{bucket}/o/e")["generation"]
    codes = [
        upload(plane, bucket, "e", b"new", f"&ifGenerationMatch={seen}")[0] for seen in (0, generation, generation)
    ]
    assert codes == [412, 200, 412]
    assert [plane.send("DELETE", f"/storage/v1/b/{bucket}/o/e")[0] for _ in range(2)] == [204, 404]


def begin_resumable(plane, bucket, size):
    path = f"/upload/storage/v1/b/{bucket}/o?uploadType=resumable"
    status, headers, _ = plane.send("POST", path, b'{"name": "big"}', {"X-Upload-Content-Length": size})
    return status, headers.get("Location", "").removeprefix(plane.http)


def test_a_resumable_upload_takes_each_byte_once(plane):
    bucket = fresh_name()
    _, path = begin_resumable(plane, bucket, 6)
    for span, data, code, held in [
        ("*/*", b"", 308, None),
        ("0-3/*", b"abcd", 308, "bytes=0-3"),
        ("0-3/*", b"abcd", 308, "bytes=0-3"),
        ("5-5/6", b"f", 308, "bytes=0-3"),
        ("4-5/6", b"ef", 200, None),
    ]:
        status, headers, _ = plane.send("PUT", path, data, {"Content-Range": f"bytes {span}"})
        assert (status, headers["Range"]) == (code, held)
    assert download(plane, bucket, "big")[2] == b"abcdef"


def test_an_object_has_a_size_limit(plane):
    bucket = fresh_name()
    assert upload(plane, bucket, "most", bytes(LIMIT))[0] == 200
    before = set((plane.data_dir / "uploads").iterdir())
    status, _, content = upload(plane, bucket, "more", bytes(LIMIT + 1))
    assert status == 413 and b"40 MiB" in content
    assert download(plane, bucket, "more")[0] == 404 and set((plane.data_dir / "uploads").iterdir()) == before
    assert [begin_resumable(plane, bucket, size)[0] for size in (LIMIT, LIMIT + 1)] == [200, 413]


@pytest.mark.parametrize(
    ("bucket", "name"),
    [
        ("b", "../a"),
        ("b", "a/../../b"),
        ("b", "/etc/a"),
        ("b", "a\0"),
        ("b", "a" * 1025),
        ("b", ""),
        ("..", "a"),
        ("a%2Fb", "a"),
    ],
    ids=lambda value: repr(value[:12]),
)
def test_a_name_that_could_leave_a_folder_is_refused(plane, bucket, name):
    assert upload(plane, bucket, name, b"x")[0] == 400
    assert plane.send("PUT", f"/storage/xml/{bucket}/{quote(name, safe='')}", b"x")[0] in (400, 404)


def test_jobs_write_and_read_a_bucket_in_parts_and_as_delta(plane):
    project, bucket = Project(plane), fresh_name()
    project.finish(project.create_cluster("c"))
    output = project.sql(
        "c",
        f"CREATE TABLE wide USING text LOCATION 'gs://{bucket}/wide' AS "
        "SELECT repeat('x', 9999) value FROM range(0, 3000, 1, 1)",
        f"CREATE TABLE log USING delta PARTITIONED BY (part) LOCATION 'gs://{bucket}/log' AS "
        "SELECT 1 AS id, 'a&<b' AS part",
        "INSERT INTO log VALUES (2, 'c d')",
        "INSERT OVERWRITE wide SELECT value FROM VALUES (repeat('y', 9999)) AS one(value), range(0, 3000, 1, 1)",
        "SELECT concat(count(*), ' rows of ', max(left(value, 1)), min(left(value, 1))) FROM wide",
        "SELECT concat_ws('|', sort_array(collect_list(part))) FROM log",
    )
    assert "3000 rows of yy" in output and "a&<b|c d" in output
    sizes = [int(item["size"]) for item in plane.rest("GET", f"/storage/v1/b/{bucket}/o?prefix=wide/part")["items"]]
    assert sum(sizes) == 30_000_000
