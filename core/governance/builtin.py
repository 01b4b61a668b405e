"""The profile that a new database starts with."""

from typing import Any

from ledgerwork.core.governance.profile import ANY, Profile

DELIVERY = "delivery"
FCOP = "fcop"
FCOP_UNBORN = "new"
FCOP_STAGES = ("inbox", "active", "review", "done", "archive")
# If a task records no transitions, as in FCoP's flat format, the importer records its change of folder.
# One lifecycle serves every format, so that a task stays the same object when its workspace is migrated.
IMPORTER = "importer"
RELOCATE = "relocate"


def _rule(source: str, action: str, to: str, roles: list[str], *relations: str) -> dict[str, Any]:
    return {"from": source, "action": action, "to": to, "allowed_roles": roles, "required_relations": relations}


def _acceptance(states: list[str], roles: list[str]) -> dict[str, Any]:
    return {
        "states_requiring_acceptance": states,
        "acceptance_relations": ["accepts"],
        "allowed_roles": roles,
        "requires_independent_actor": True,
    }


_FCOP_LIFECYCLE = {
    "initial_state": FCOP_UNBORN,
    "transitions": [
        _rule(FCOP_UNBORN, "create_task", "inbox", [ANY]),
        _rule("inbox", "claim_task", "active", [ANY]),
        _rule("active", "submit_task", "review", [ANY]),
        _rule("active", "finish_task", "done", [ANY]),
        _rule("review", "approve_task", "done", [ANY]),
        _rule("review", "reject_task", "active", [ANY]),
        _rule("done", "reopen_task", "active", [ANY]),
        _rule("done", "archive_task", "archive", [ANY]),
        *(
            _rule(source, RELOCATE, to, [IMPORTER])
            for source in (FCOP_UNBORN, *FCOP_STAGES)
            for to in FCOP_STAGES
            if source != to
        ),
    ],
    "acceptance": _acceptance(["done", "archive"], [ANY]),
    "child_terminal_states": ["done", "archive"],
    "declared_roles": True,
    "enters_unaccepted": True,
    "applies_partial": True,
}


def builtin_profile(admin: str) -> Profile:
    """The delivery and FCoP lifecycles, with every extension on. `admin` grants all other roles."""
    return Profile(
        {
            "id": DELIVERY,
            "version": "1.0.0",
            "states": ["open", "active", "review", "done", "archived", "cancelled"],
            "initial_state": "open",
            "terminal_states": ["archived", "cancelled"],
            "actions": ["start", "submit", "approve", "reject", "cancel", "archive"],
            "transitions": [
                _rule("open", "start", "active", ["planner", "executor"]),
                _rule("open", "cancel", "cancelled", ["planner", "admin"]),
                _rule("active", "submit", "review", ["executor"], "reports"),
                _rule("active", "cancel", "cancelled", ["admin"]),
                _rule("review", "approve", "done", ["reviewer"], "reviews"),
                _rule("review", "reject", "active", ["reviewer"], "reviews"),
                _rule("done", "archive", "archived", ["planner", "admin"], "archives"),
            ],
            "acceptance": _acceptance(["done", "archived"], ["reviewer", "admin"]),
            "work_graph": {
                "completion_claim_predicates": ["finished", "shipped"],
                "response_relations": ["reports", "responds_to"],
                "child_terminal_states": ["done", "archived", "cancelled"],
            },
            "risk_policy": {
                "human_approval_levels": ["high", "irreversible"],
                "approval_relations": ["human_approves"],
                "approval_roles": ["admin"],
                "approval_object_types": ["DECISION"],
                "requires_independent_actor": True,
            },
            "failure_model": {
                "failure_types": ["timeout", "crash"],
                "recovery_actions": ["retry", "resume", "rollback", "abort", "escalate"],
            },
            "extensions": {
                "document_types": [
                    *("ALERT", "CORRECTION", "DECISION", "FAILURE", "GRANT", "INSPECTION", "ISSUE", "RECOVERY"),
                    *("REPORT", "REVIEW", "REVOCATION", "STATE_OBSERVATION", "TASK", "TRANSITION"),
                ],
                "assignments": [{"identity": admin, "role": "admin", "actions": [ANY]}],
                "ordering_relations": [
                    *("accepts", "archives", "depends_on", "follows", "human_approves", "parent"),
                    *("reports", "responds_to", "reviews"),
                ],
                "acyclic_relations": ["depends_on"],
                # An approval step may ask for any role, so a decision needs only the role that it claims.
                "creator_roles": {
                    "DECISION": [ANY],
                    "GRANT": ["admin"],
                    "REVIEW": ["reviewer", "admin"],
                    "REVOCATION": ["admin"],
                },
                "granting_roles": ["admin"],
                "keys": [],
                "lifecycles": {FCOP: _FCOP_LIFECYCLE},
                "superseded_observations": True,
                "choose_duplicates": True,
                "later_approvals": True,
                "withdrawals": True,
                "prerequisites": True,
            },
        }
    )
