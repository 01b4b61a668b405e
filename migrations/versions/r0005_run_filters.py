"""An index for each filter of the list of runs, so that a rare value is found as quickly as a common one."""

from alembic import op

revision = "0005"
down_revision = "0004"

_INDEXES = """
CREATE INDEX run_states_of_workflow ON run_states (workflow, created_at);
CREATE INDEX run_states_in_doubt ON run_states (standing, created_at) WHERE standing <> 'valid';
CREATE INDEX run_states_failed_at ON run_states (failed_node, created_at) WHERE failed_node IS NOT NULL;
"""


def upgrade() -> None:
    op.get_bind().exec_driver_sql(_INDEXES)
