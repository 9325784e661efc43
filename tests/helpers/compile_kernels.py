"""Compile the numba kernels of one agent: python -m tests.helpers.compile_kernels AGENT

This fills numba's cache, so that the test processes and workers don't all compile the same kernels concurrently.
"""

import sys

from wattsift.streams.runtime.agent_specs import AGENT_SPECS
from wattsift.streams.settings import Settings


def compile_agent_kernels(agent_name):
    """Create a processor for partition 0 of the agent `agent_name`, which compiles its kernels."""
    agent_spec = next(spec for spec in AGENT_SPECS if spec.name == agent_name)
    create_processor = agent_spec.load_processor_factory(Settings.model_construct())
    create_processor(0)


if __name__ == "__main__":
    compile_agent_kernels(sys.argv[1])
