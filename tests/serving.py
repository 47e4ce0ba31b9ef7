"""A small server for the container contract, and shortcuts for running it through boto3.

Projects under test get a copy of this module, so it has to work on Python 3.8 with nothing but boto3.
"""

import io
import tarfile
import textwrap
import time
import uuid

SERVE = ["python", "/opt/ml/model/server.py"]
ROLE = "arn:aws:iam::123456789012:role/SageMakerRole"
# A test may define `answer`, `ping` and `parameters` anew. The first returns a body, or a status and a body.
_HEAD = """
import json, os, pathlib, sys, time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
address = "0.0.0.0"
def answer(body, headers): return body.upper()
def ping(): return 200
def parameters(): return 404, b""
"""
_TAIL = """
class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(*((ping(), b"") if self.path == "/ping" else parameters()))

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        while self.headers.get("Transfer-Encoding") and (size := int(self.rfile.readline(), 16)):
            body += self.rfile.read(size + 2)[:-2]
        result = answer(body, self.headers)
        self.reply(*(result if isinstance(result, tuple) else (200, result)))

    def reply(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Amzn-SageMaker-Custom-Attributes", "from-server")
        self.send_header("X-Other", "dropped")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass

server = ThreadingHTTPServer((address, 8080), Handler)
print("listening")
server.serve_forever()
"""


def server_code(handlers=""):
    return _HEAD + textwrap.dedent(handlers) + _TAIL


def tar_of(files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            member = tarfile.TarInfo(path)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def new_name():
    return f"named-{uuid.uuid4().hex[:12]}"


class Serving:
    """`client` takes a service's name and a region, and returns a client."""

    def __init__(self, client, region="us-west-2"):
        self.sagemaker, self.runtime = client("sagemaker", region), client("sagemaker-runtime", region)
        self.s3 = client("s3", "us-east-1")

    def put(self, key, body):
        self.s3.create_bucket(Bucket="bucket")
        self.s3.put_object(Bucket="bucket", Key=key, Body=body)
        return f"s3://bucket/{key}"

    def objects(self, prefix):
        listed = self.s3.list_objects_v2(Bucket="bucket", Prefix=prefix).get("Contents", [])
        read = self.s3.get_object
        return {
            item["Key"][len(prefix) :]: read(Bucket="bucket", Key=item["Key"])["Body"].read()
            for item in listed
        }

    def model_data(self, handlers="", files=None):
        return self.put(
            f"{new_name()}/model.tar.gz", tar_of({"server.py": server_code(handlers), **(files or {})})
        )

    def model(self, handlers="", *, name=None, files=None, **container):
        name = name or new_name()
        container = {"Image": "image", "ModelDataUrl": self.model_data(handlers, files), **container}
        given = {field: value for field, value in container.items() if value is not None}
        self.sagemaker.create_model(ModelName=name, ExecutionRoleArn=ROLE, PrimaryContainer=given)
        return name

    def config(self, model, *, name=None, more=(), **variant):
        first = {
            "VariantName": "AllTraffic",
            "ModelName": model,
            "InstanceType": "ml.c5.xlarge",
            "InitialInstanceCount": 1,
        }
        name, variants = name or new_name(), [{**first, **fields} for fields in (variant, *more)]
        self.sagemaker.create_endpoint_config(EndpointConfigName=name, ProductionVariants=variants)
        return name

    def start_endpoint(self, config, name=None):
        name = name or new_name()
        self.sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=config)
        return name

    def deploy(self, handlers="", *, name=None, **container):
        """Return the name of an endpoint that is in service. If it is given one, all three parts have it."""
        name = self.start_endpoint(self.config(self.model(handlers, name=name, **container), name=name), name)
        endpoint = self.wait("Endpoint", name)
        assert endpoint["EndpointStatus"] == "InService", endpoint["FailureReason"]
        return name

    def invoke(self, name, body=b"", **fields):
        return self.runtime.invoke_endpoint(EndpointName=name, Body=body, **fields)["Body"].read()

    def start_transform(self, model, files, *, given=None, output=None, hosts=1, **fields):
        name = new_name()
        for file, content in files.items():
            self.put(f"{name}/in/{file}", content)
        source = {"S3DataSource": {"S3DataType": "S3Prefix", "S3Uri": f"s3://bucket/{name}/in"}}
        self.sagemaker.create_transform_job(
            TransformJobName=name,
            ModelName=model,
            TransformInput={"DataSource": source, **(given or {})},
            TransformOutput={"S3OutputPath": f"s3://bucket/{name}/out", **(output or {})},
            TransformResources={"InstanceType": "ml.c5.xlarge", "InstanceCount": hosts},
            **fields,
        )
        return name

    def transform(self, handlers, files, **options):
        """Return the job's description and its outputs."""
        name = self.start_transform(self.model(handlers), files, **options)
        return self.wait("TransformJob", name), self.objects(f"{name}/out/")

    def start_processing(self, code, *, hosts=1, image="image", **fields):
        name = new_name()
        cluster = {"InstanceType": "ml.c5.xlarge", "InstanceCount": hosts, "VolumeSizeInGB": 1}
        source = self.put(
            f"{name}/script.py", "import json, os, pathlib, sys, time\n" + textwrap.dedent(code)
        )
        inputs = [{"InputName": "code", "S3Input": s3_input(source, "code")}, *fields.pop("inputs", [])]
        program = {"ImageUri": image, "ContainerEntrypoint": ["python3", "/opt/ml/processing/code/script.py"]}
        program.update(fields.pop("program", {}))
        self.sagemaker.create_processing_job(
            ProcessingJobName=name,
            RoleArn=ROLE,
            ProcessingResources={"ClusterConfig": cluster},
            ProcessingInputs=inputs,
            AppSpecification={field: value for field, value in program.items() if value is not None},
            **fields,
        )
        return name

    def describe(self, noun, name):
        method = {"Endpoint": "endpoint", "TransformJob": "transform_job", "ProcessingJob": "processing_job"}[
            noun
        ]
        return getattr(self.sagemaker, f"describe_{method}")(**{f"{noun}Name": name})

    def wait(self, noun, name):
        deadline = time.monotonic() + 120
        while self.describe(noun, name)[f"{noun}Status"] in (
            "Creating",
            "Updating",
            "InProgress",
            "Stopping",
        ):
            assert time.monotonic() < deadline, f"{name} was still busy after 120 s."
            time.sleep(0.05)
        return self.describe(noun, name)


def s3_input(uri, folder, **fields):
    return {"S3Uri": uri, "LocalPath": f"/opt/ml/processing/{folder}", "S3DataType": "S3Prefix", **fields}
