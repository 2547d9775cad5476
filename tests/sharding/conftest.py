"""A real Ray of two nodes, for each file that asks for one."""

import contextlib

import pytest

from support.loopback import require_loopback


@pytest.fixture(scope="module")
def cluster():
    require_loopback()
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    try:
        cluster.add_node(num_cpus=2, include_dashboard=False)
        cluster.add_node(num_cpus=2)
        ray.init(address=cluster.address, log_to_driver=False)
        yield cluster
    finally:
        ray.shutdown()
        cluster.shutdown()


@pytest.fixture(scope="module")
def ray(cluster):
    import ray

    return ray


@pytest.fixture
def keep(ray):
    """Closes the tables that it is given when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda table: stack.enter_context(contextlib.closing(table))
