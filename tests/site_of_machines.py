"""What a user with a cluster has: a Ray head with an MLflow server and an S3 server, and worker nodes."""

import json
import secrets
import subprocess

from machines import Machine
from waiting import wait_until

from pipeline.environment import SWITCHES

HEAD = "10.77.0.1"
KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(8)}
S3 = KEYS | {"AWS_ENDPOINT_URL": "http://127.0.0.1:8333", "AWS_DEFAULT_REGION": "us-east-1"}
LIST = """
import sys, time
from pyarrow import fs
s3 = fs.S3FileSystem(endpoint_override="http://127.0.0.1:8333", allow_bucket_creation=True)
s3.create_dir("models")
def names():
    return [f.path for f in s3.get_file_info(fs.FileSelector("models", recursive=True)) if f.is_file]
deadline = time.monotonic() + 400
while sys.argv[1:] and not any(sys.argv[1] in name for name in names()):
    assert time.monotonic() < deadline
    time.sleep(0.2)
print(*names())
"""


class Site:
    """The head has no cores to give, and the servers listen on its loopback, out of the nodes' reach."""

    def __init__(self, disk):
        self._ray = SWITCHES | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
        env = self._ray | S3 | {"AWS_EC2_METADATA_DISABLED": "true"}
        self.disk, self.head, self.nodes = disk, Machine(disk, env=env), []

    def start(self):
        disk, head = self.disk, self.head
        # Without this file, a head asks cloud metadata addresses where it runs.
        (disk / "home/ray_bootstrap_config.yaml").write_text("{}")
        (disk / "list.py").write_text(LIST)
        keys = dict(zip(("accessKey", "secretKey"), KEYS.values(), strict=True))
        user = {"name": "test", "credentials": [keys], "actions": ["Admin", "Read", "List", "Write"]}
        (disk / "s3.json").write_text(json.dumps({"identities": [user]}))
        head.start(
            "mkdir s3; weed server -dir=s3 -ip=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=64 "
            "-volume.max=32 -s3 -s3.config=s3.json >s3.log 2>&1"
        )
        head.start("MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false mlflow server --workers 1 >mlflow.log 2>&1")
        head.run(f"ip link add name lan type bridge; ip address add {HEAD}/24 dev lan; ip link set lan up")
        head.run(f"ray start --head --node-ip-address={HEAD} --num-cpus=0 --object-store-memory=200000000")
        self.add_nodes(2)
        wait_until(lambda: {5000, 8333} <= self._ports())
        self.objects()  # which makes the bucket

    def add_nodes(self, count):
        starting = []
        for number in range(len(self.nodes) + 2, len(self.nodes) + 2 + count):
            self.nodes.append(node := Machine(neighbour=self.head, env=self._ray))
            cable = f"link add name port{number} master lan up type veth peer name eth0 netns {node.pid}"
            subprocess.run([*self.head.entry("--net"), "ip", *cable.split()], check=True)
            node.run(f"ip address add 10.77.0.{number}/24 dev eth0; ip link set eth0 up")
            options = f"--node-ip-address=10.77.0.{number} --num-cpus=1 --object-store-memory=200000000"
            starting.append(node.start(f"ray start --address={HEAD}:6379 {options}"))
        assert not any(process.wait() for process in starting)

    def objects(self, awaited=""):
        """What the bucket holds, once some name holds `awaited`."""
        return self.head.run(f"python list.py {awaited}").split()

    def stop(self):
        for machine in (*self.nodes, self.head):
            machine.switch_off()

    def _ports(self):
        return {int(line.split()[3].rpartition(":")[2]) for line in self.head.run("ss -ltnH").splitlines()}
