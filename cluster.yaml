# A small head on AWS, and GPU spot workers that scale from zero. docs/cluster.md has the steps.
# This file passes Ray's schema and botocore's validation, but has never been launched.

# ---- Set these ----
provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # terminate idle nodes, so that their disks cost nothing
initialization_commands:
  - echo 'export LYOT_RESULTS=s3://YOUR-BUCKET/results' > ~/.lyot-settings
max_workers: 4
# -------------------

cluster_name: lyot-ray
idle_timeout_minutes: 5
auth: {ssh_user: ubuntu}
auth_mode: token  # Ray's own security group also admits only SSH from outside

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # it drives the trials, and trains nothing
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: lyot-ray-head}  # docs/aws-setup.yaml makes both profiles
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 120, VolumeType: gp3}}
  gpu:
    min_workers: 0
    resources: {CPU: 4, GPU: 1}  # `lyot tune` plans by these while no worker is up
    node_config:
      InstanceType: g5.xlarge
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: lyot-ray-worker}
      ImageId: *image
      BlockDeviceMappings: *disk

file_mounts:
  ~/lyot-ray/lyot_ray: lyot_ray
  ~/lyot-ray/search_spaces: search_spaces
  ~/lyot-ray/pyproject.toml: pyproject.toml
  ~/lyot-ray/constraints.txt: constraints.txt
  ~/lyot-ray/README.md: README.md
rsync_exclude: ["**/__pycache__"]

setup_commands:
  # A new node updates itself as it boots, and `apt-get update` has no way to wait for that lock.
  - for _ in $(seq 120); do sudo apt-get -qq update && break; sleep 5; done
  - sudo apt-get -qq -o DPkg::Lock::Timeout=600 install python3-venv python3-dev tmux
  - python3 -m venv ~/lyot-venv
  - cd ~/lyot-ray && ~/lyot-venv/bin/pip install -q -c constraints.txt -e '.[cluster]'
  - grep -q lyot-venv ~/.bashrc || echo '. ~/lyot-venv/bin/activate; . ~/.lyot-settings' >> ~/.bashrc
head_setup_commands: []  # Ray's default would install unpinned packages

head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
