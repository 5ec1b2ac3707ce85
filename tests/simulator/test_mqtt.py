import pytest

from tests.simulator.mqtt_workload import MqttWorkload
from tests.simulator.scenario import simulate


@pytest.mark.parametrize("seed", [*range(8), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(8, 60))])
def test_devices_get_each_message_exactly_once_under_faults(seed):
    assert simulate(seed, workloads={MqttWorkload: 1}).events["confirm"]
