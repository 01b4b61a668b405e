"""A replay finds a caught exception's class by its module and name, so these modules may not move."""

import ledgerwork

HOMES = {
    "Fail": "ledgerwork.api.context",
    "Flake": "ledgerwork.api.context",
    "InvalidInput": "ledgerwork.core.graphs.inputs",
    "InvalidWorkflow": "ledgerwork.core.graphs.validator",
    "SourceTooLarge": "ledgerwork.core.governance.nodes",
}


def test_each_public_exception_is_where_stored_ones_say():
    public = {name: getattr(ledgerwork, name) for name in ledgerwork.__all__}
    errors = {name: kind for name, kind in public.items() if isinstance(kind, type) and issubclass(kind, BaseException)}
    assert {name: kind.__module__ for name, kind in errors.items()} == dict.fromkeys(
        errors, "ledgerwork.core.errors"
    ) | HOMES
