"""What a workflow's function gets. `_workflow.pyi` has the types and the documentation of both."""

from ._flow import Flow


class Workflow(Flow):
    """What a `def` gets."""


class AsyncWorkflow(Flow):
    """What an `async def` gets."""
