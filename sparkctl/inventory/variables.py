"""The variables that sparkctl reads, and a YAML inventory's shape, as editors are told them.

A host's variables are rendered and checked one by one, each when it is first needed.
"""

from typing import Annotated, Literal

import pydantic

from sparkctl.agent.settings import Launch, ServiceSettings
from sparkctl.documents import Document, Environment
from sparkctl.transport.pipe import Become, Endpoint

Port = Annotated[int, pydantic.Field(ge=1, le=65535)]
Seconds = Annotated[float, pydantic.Field(gt=0, le=86_400)]
Rank = Annotated[int, pydantic.Field(ge=0)]
StartOrder = Literal["workers_first", "head_first"]


class Variables(Document):
    """Variables of a host or a group. Any other names are yours."""

    model_config = pydantic.ConfigDict(extra="allow", defer_build=True)

    vllm_python: str = Launch.vllm_python
    """The interpreter that serves. Releases go into its site-packages."""
    vllm_url: str = Launch.url
    """The server's address, as seen from the host."""
    vllm_ca_file: str | None = None
    """For an https URL, a PEM file on the host with the certificate to trust."""
    vllm_api_key: str | None = None
    """The key that the server was started with."""
    vllm_service: ServiceSettings | None = None
    """How the server is stopped and started."""
    vllm_env: Environment = pydantic.Field(default_factory=dict)
    """This host's own variables for a server that sparkctl runs, such as NCCL_SOCKET_IFNAME."""
    vllm_boot: bool = True
    """Whether sparkctl brings the committed release back after a crash or a reboot."""
    vllm_cache_root: str = Launch.cache_root
    """The server's VLLM_CACHE_ROOT as the host sees it, where old releases' caches are pruned."""
    vllm_cluster: str | int | None = None
    """Hosts with the same value are the ranks of one server, and change together."""
    vllm_rank: Rank = 0
    """The host's place in its cluster. Rank 0 answers requests."""
    vllm_start_order: StartOrder = "workers_first"
    """Which of a cluster's ranks start first."""
    sparkctl_state_dir: str = Launch.state_dir
    """Where the host keeps its releases, in one folder for each server."""

    ansible_connection: str | None = None
    """`ssh`, `paramiko` or `local`. Unset: `ssh`, or `paramiko` with a password or no client."""
    ansible_host: str | None = None
    """The address, if it is not the host's name."""
    ansible_port: Port | None = None
    """The SSH port."""
    ansible_user: str | int | None = None
    """The user to log in as."""
    ansible_password: str | int | None = None
    """That user's password."""
    ansible_private_key_file: str | None = None
    """That user's private key."""
    ansible_ssh_common_args: str | None = None
    """More options for SSH, such as `-J gateway`."""
    ansible_host_key_checking: bool = True
    """Refuse a host whose key is unknown or has changed."""
    ansible_timeout: Seconds = Endpoint.timeout
    """Seconds that connecting may take."""
    ansible_python_interpreter: str = Endpoint.python
    """Runs sparkctl's agent: any Python from 3.10."""
    ansible_become: bool = False
    """Run the agent through sudo."""
    ansible_become_user: str | int = Become.user
    """The user that sudo changes to."""
    ansible_become_password: str | int | None = None
    """The password that sudo asks for."""


class Group(Document):
    model_config = pydantic.ConfigDict(defer_build=True)

    hosts: dict[str, Variables | None] | str | None = None
    """Each key is a name, a range such as `spark[1:4]`, or `name:port`."""
    vars: Variables | None = None
    """For all the hosts of this group and of its children."""
    children: "Groups | str | None" = None
    """Groups whose hosts belong to this one too."""


Groups = dict[str, Group | None]
