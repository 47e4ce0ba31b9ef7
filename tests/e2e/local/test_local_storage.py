"""Large objects and logs are on disk, and read back as from AWS."""

import hashlib
import io
import random
import urllib.request

from serving import new_name

MIB = 1 << 20


def files_of_objects(cloud):
    return {path.name: path.stat().st_size for path in cloud.backend.scratch.glob("object-*")}


def test_a_large_object_is_kept_on_disk_through_parts_ranges_and_copies_until_it_is_deleted(start_cloud):
    cloud = start_cloud()
    s3, content = cloud.s3, random.Random(1).randbytes(20 * MIB + 5)
    cloud.put("whole", content)
    s3.upload_fileobj(io.BytesIO(content), "bucket", "parts")
    s3.copy({"Bucket": "bucket", "Key": "parts"}, "bucket", "copied-in-parts")
    s3.copy_object(Bucket="bucket", Key="copied", CopySource="bucket/whole")
    s3.copy_object(Bucket="bucket", Key="hashed", CopySource="bucket/whole", ChecksumAlgorithm="SHA256")
    url = s3.generate_presigned_url(
        "put_object", {"Bucket": "bucket", "Key": "chunked", "ContentType": "a/b"}
    )
    upload = urllib.request.Request(
        url, iter([content[:MIB], content[MIB:]]), {"Content-Type": "a/b"}, method="PUT"
    )
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(upload).close()

    keys = cloud.keys("")
    assert len(keys) == len(s3.list_object_versions(Bucket="bucket")["Versions"]) == 6
    for key in keys:
        downloaded = io.BytesIO()
        s3.download_fileobj("bucket", key, downloaded)
        assert (downloaded.getvalue() == content, cloud.read(key) == content) == (True, True), key
        across_parts = s3.get_object(Bucket="bucket", Key=key, Range=f"bytes={8 * MIB - 2}-{8 * MIB + 1}")
        assert across_parts["Body"].read() == content[8 * MIB - 2 : 8 * MIB + 2]
    assert s3.head_object(Bucket="bucket", Key="whole")["ETag"] == f'"{hashlib.md5(content).hexdigest()}"'
    assert sum(files_of_objects(cloud).values()) >= 2 * len(content)

    s3.delete_objects(Bucket="bucket", Delete={"Objects": [{"Key": key} for key in keys]})
    cloud.wait_until(lambda: not files_of_objects(cloud))


def test_a_long_log_is_paged_in_both_directions_and_can_be_filtered(cloud):
    count, logs = 25_000, cloud.client("logs")
    name = cloud.run(AlgorithmSpecification=command(f"seq -f %0100g {count}"))["TrainingJobName"]
    lines, group = (
        [f"{number:0100}" for number in range(1, count + 1)],
        {"logGroupName": "/aws/sagemaker/TrainingJobs"},
    )
    [stream] = logs.describe_log_streams(**group, logStreamNamePrefix=f"{name}/")["logStreams"]

    def pages(direction, **request):
        while True:
            page = logs.get_log_events(**group, logStreamName=stream["logStreamName"], **request)
            if page[direction] == request.get("nextToken"):
                return
            request["nextToken"] = page[direction]
            assert len(page["events"]) <= 10_000
            yield [event["message"] for event in page["events"]]

    assert [line for page in pages("nextForwardToken", startFromHead=True) for line in page] == lines
    assert [line for page in reversed(list(pages("nextBackwardToken"))) for line in page] == lines
    assert list(
        pages("nextForwardToken", startFromHead=True, startTime=stream["lastEventTimestamp"] + 1)
    ) == [[]]

    def filtered(**request):
        found = logs.get_paginator("filter_log_events").paginate(**group, logStreamNamePrefix=name, **request)
        return [event["message"] for page in found for event in page["events"]]

    assert filtered() == lines
    assert filtered(filterPattern=f'"{lines[776]}"') == [lines[776]]
    assert logs.filter_log_events(**group, logStreamNamePrefix=new_name())["events"] == []


def command(line):
    return {"TrainingImage": "image", "TrainingInputMode": "File", "ContainerEntrypoint": ["sh", "-c", line]}
