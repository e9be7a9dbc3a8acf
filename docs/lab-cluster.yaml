# Machines that you already have. Start it from the checkout, with the variable:
#   RAY_UP_enable_autoscaler_v2=0 ray up docs/lab-cluster.yaml
# Without it, Ray reports success and no worker ever joins. docs/cluster.md has the rest.

# ---- Set these ----
provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]
auth:
  ssh_user: YOUR-USER
  ssh_private_key: ~/.ssh/lyot-lab  # Ray copies it to the head, so make one for this alone
initialization_commands:
  # A folder that all nodes mount, or S3; and the network interface between the nodes.
  - echo 'export LYOT_RESULTS=/shared/results GLOO_SOCKET_IFNAME=eth0' > ~/.lyot-settings
# -------------------

cluster_name: lyot-lab
auth_mode: token

file_mounts:
  ~/lyot-ray/lyot_ray: lyot_ray
  ~/lyot-ray/search_spaces: search_spaces
  ~/lyot-ray/pyproject.toml: pyproject.toml
  ~/lyot-ray/constraints.txt: constraints.txt
  ~/lyot-ray/README.md: README.md
rsync_exclude: ["**/__pycache__"]

setup_commands:
  - python3 -m venv ~/lyot-venv
  - cd ~/lyot-ray && ~/lyot-venv/bin/pip install -q -c constraints.txt -e '.[cluster]'
  - grep -q lyot-venv ~/.bashrc || echo '. ~/lyot-venv/bin/activate; . ~/.lyot-settings' >> ~/.bashrc

# `ray stop` ends every Ray process of this user on the machine.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --dashboard-host=127.0.0.1
    --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
