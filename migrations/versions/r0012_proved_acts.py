"""Refuse an act, such as an approval, unless the connection or a signature proves its actor."""

from alembic import op

revision = "0012"
down_revision = "0011"

# Postgres has SHA-512 but no Ed25519, and hosted servers allow no extension that has. So this is the verification of
# RFC 8032, section 5.1.7, on `numeric`. It sees no secret, so its timing does not matter. `audit` and `verify` check
# every signature again with the `cryptography` library, and a test compares the two.
_PRIME = 2**255 - 19
_ORDER = 2**252 + 27742317777372353535851937790883648493
_D = -121665 * pow(121666, -1, _PRIME) % _PRIME
_BASE_POINT = "58" + "66" * 31

_ED25519 = f"""
CREATE FUNCTION little_endian(bytes bytea) RETURNS numeric LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE n numeric := 0;
BEGIN
    FOR i IN REVERSE length(bytes) - 1 .. 0 LOOP n := n * 256 + get_byte(bytes, i); END LOOP;
    RETURN n;
END $$;

CREATE FUNCTION ed25519_reduce(n numeric) RETURNS numeric LANGUAGE sql IMMUTABLE STRICT
    RETURN mod(mod(n, {_PRIME}) + {_PRIME}, {_PRIME});

CREATE FUNCTION ed25519_power(base numeric, exponent numeric) RETURNS numeric LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE result numeric := 1;
BEGIN
    WHILE exponent > 0 LOOP
        IF mod(exponent, 2) = 1 THEN result := mod(result * base, {_PRIME}); END IF;
        base := mod(base * base, {_PRIME});
        exponent := div(exponent, 2);
    END LOOP;
    RETURN ed25519_reduce(result);
END $$;

-- A point is [X, Y, Z, T], in extended coordinates. This gives NULL for bytes that encode none.
CREATE FUNCTION ed25519_point(bytes bytea) RETURNS numeric[] LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    is_odd boolean := get_byte(bytes, 31) >= 128;
    y numeric := mod(little_endian(bytes), {2**255});
    square numeric := ed25519_reduce((y * y - 1) * ed25519_power({_D} * y * y + 1, {_PRIME - 2}));
    x numeric := ed25519_power(square, {(_PRIME + 3) // 8});
BEGIN
    IF ed25519_reduce(x * x) <> square THEN x := ed25519_reduce(x * {pow(2, (_PRIME - 1) // 4, _PRIME)}); END IF;
    IF y >= {_PRIME} OR ed25519_reduce(x * x) <> square OR (x = 0 AND is_odd) THEN RETURN NULL; END IF;
    IF (mod(x, 2) = 1) <> is_odd THEN x := {_PRIME} - x; END IF;
    RETURN ARRAY[x, y, 1, ed25519_reduce(x * y)];
END $$;

CREATE FUNCTION ed25519_add(p numeric[], q numeric[]) RETURNS numeric[] LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    a numeric := mod((p[2] - p[1]) * (q[2] - q[1]), {_PRIME});
    b numeric := mod((p[2] + p[1]) * (q[2] + q[1]), {_PRIME});
    c numeric := mod(p[4] * q[4] * {2 * _D % _PRIME}, {_PRIME});
    d numeric := mod(2 * p[3] * q[3], {_PRIME});
BEGIN
    RETURN ARRAY[mod((b - a) * (d - c), {_PRIME}), mod((d + c) * (b + a), {_PRIME}),
                 mod((d - c) * (d + c), {_PRIME}), mod((b - a) * (b + a), {_PRIME})];
END $$;

CREATE FUNCTION ed25519_verifies(key bytea, signature bytea, message bytea) RETURNS boolean
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    s numeric := little_endian(substr(signature, 33));
    k numeric := mod(little_endian(sha512(substr(signature, 1, 32) || key || message)), {_ORDER});
    base numeric[] := ed25519_point(decode('{_BASE_POINT}', 'hex'));
    a numeric[];
    r numeric[];
    total numeric[] := ARRAY[0, 1, 1, 0];
    place numeric := {2**252};
BEGIN
    IF length(key) <> 32 OR length(signature) <> 64 OR s >= {_ORDER} THEN RETURN false; END IF;
    a := ed25519_point(key);
    r := ed25519_point(substr(signature, 1, 32));
    IF a IS NULL OR r IS NULL THEN RETURN false; END IF;
    a := ARRAY[-a[1], a[2], a[3], -a[4]];
    WHILE place > 0 LOOP  -- total becomes sB - kA, one bit of each scalar at a time
        total := ed25519_add(total, total);
        IF s >= place THEN s := s - place; total := ed25519_add(total, base); END IF;
        IF k >= place THEN k := k - place; total := ed25519_add(total, a); END IF;
        place := div(place, 2);
    END LOOP;
    RETURN ed25519_reduce(total[1] - r[1] * total[3]) = 0 AND ed25519_reduce(total[2] - r[2] * total[3]) = 0;
END $$;
"""

# `core/events/proofs.py` has the format, and `core/authority.py` the same rules. A caller controls settings such as
# standard_conforming_strings, so no literal here has a backslash. Each test lets an act through only if it is true.
_GUARD = """
CREATE FUNCTION is_signed_by(key bytea, e events) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    parts text[] := regexp_match(
        e.refs::text, '^(.*),[{]"relation":"signature","target":"([0-9a-f]{16})/([A-Za-z0-9+/]{86}==)"[}][]]$');
    previous bytea := CASE e.seq WHEN 1 THEN '' ELSE (
        SELECT hash FROM events WHERE stream = e.stream AND seq = e.seq - 1) END;
    digest bytea := CASE WHEN e.payload IS NULL THEN coalesce(e.erased_digest, '')
                         ELSE sha256(e.salt || convert_to(e.payload::text, 'UTF8')) END;
    envelope bytea;
BEGIN
    SELECT string_agg(convert_to(field, 'UTF8'), decode('00', 'hex') ORDER BY place) INTO envelope FROM unnest(ARRAY[
        e.stream, e.seq::text, (extract(epoch FROM e.at) * 1000000)::bigint::text, e.type, e.version::text, e.actor,
        parts[1] || ']', e.data::text]) WITH ORDINALITY fields(field, place);
    RETURN coalesce(parts[2] = (SELECT id FROM installation) AND ed25519_verifies(key, decode(parts[3], 'base64'),
        convert_to('ledgerwork act ' || parts[2] || ' ' || encode(sha256(previous || digest || envelope), 'hex'),
                   'UTF8')), false);
END $$;

-- The old run must have the decision, or have inherited it itself. It is at most a few events before that seq.
CREATE FUNCTION is_inherited_rightly(e events) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    given json := e.data->'approval';
    origin text := (SELECT ref->>'target' FROM events, json_array_elements(refs) ref
                    WHERE stream = e.stream AND seq = 1 AND ref->>'relation' = 'fork_of' LIMIT 1);
BEGIN
    RETURN e.version = 2 AND starts_with(origin, 'run/') AND origin <> e.stream AND (
        SELECT count(DISTINCT data->>'workflow') = 1 FROM events WHERE stream IN (origin, e.stream) AND seq = 1
    ) AND (
        SELECT true FROM events o
        WHERE o.stream = origin AND o.seq <= (given->>'seq')::integer AND CASE
            WHEN o.type NOT IN ('approval.decided', e.type) OR o.data->>'node' <> e.data->>'node' THEN false
            WHEN o.type = 'approval.decided' THEN o.data->>'approved' = 'true'
                AND (o.data->>'digest', o.actor) = (given->>'digest', coalesce(given->>'by', o.actor))
            WHEN o.version = 1 THEN o.payload::text = e.payload::text
            ELSE o.data->'approval'->>'digest' = given->>'digest'
                AND o.data->'approval'->>'by' IS NOT DISTINCT FROM given->>'by' AND o.at < e.at END
        ORDER BY o.seq DESC LIMIT 1);
END $$;

CREATE FUNCTION is_proved(e events) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
DECLARE
    proofs text[] := ARRAY(
        SELECT ref->>'target' FROM json_array_elements(e.refs) ref WHERE ref->>'relation' = 'proved_by');
    is_profile boolean := starts_with(e.stream, 'profile');
    is_sign_in boolean := starts_with(e.stream, 'sign-in/');
    rules json;
    login json;
    keys json[];
BEGIN
    IF e.type = 'step.inherited' AND starts_with(e.stream, 'run/') THEN RETURN is_inherited_rightly(e); END IF;
    IF e.type = 'stream.quarantined' OR (starts_with(e.stream, 'source/') AND e.seq <> 1) THEN RETURN false; END IF;
    IF cardinality(proofs) <> 1 OR starts_with(e.stream, 'database-roles') THEN RETURN false; END IF;
    -- Readers ignore such a source if it holds an act.
    IF starts_with(e.stream, 'source/') AND proofs[1] = 'none/' || current_user THEN RETURN true; END IF;
    IF is_profile AND NOT (e.stream = 'profile' AND e.type = 'profile.set' AND (e.seq = 1 OR EXISTS (
        SELECT FROM events WHERE stream = e.stream AND seq = e.seq - 1))) THEN RETURN false; END IF;

    -- Postgres reads no field of a JSON text that has a NUL anywhere.
    SELECT replace(payload::text, chr(92) || 'u0000', chr(92) || 'u0001')::json->'extensions' INTO rules FROM events
    WHERE stream = 'profile' AND (seq < e.seq OR NOT is_profile) ORDER BY seq DESC LIMIT 1;
    SELECT data INTO login FROM events
    WHERE stream = 'database-roles' AND data->>'role' = current_user ORDER BY seq DESC LIMIT 1;
    keys := ARRAY(SELECT k FROM json_array_elements(rules->'keys') k WHERE k->>'identity' = e.actor AND NOT is_sign_in);

    IF cardinality(keys) > 0 THEN
        IF NOT is_signed_by((SELECT decode(k->>'public_key', 'base64') FROM unnest(keys) k
                             WHERE proofs[1] = 'key/' || (k->>'key_id')), e) THEN RETURN false; END IF;
    ELSIF proofs[1] = 'server/' || current_user THEN
        RETURN is_signed_by(decode(login->>'public_key', 'base64'), e);
    ELSIF (proofs[1] = 'role/' || current_user AND login->>'identity' = e.actor AND NOT is_sign_in) IS NOT TRUE THEN
        RETURN false;
    END IF;
    IF NOT (is_profile OR starts_with(e.stream, 'token/')) THEN RETURN true; END IF;
    IF rules IS NULL THEN RETURN e.actor = (SELECT identity FROM founder); END IF;
    RETURN e.actor NOT IN (SELECT json_array_elements_text(rules->'former_admins')) AND EXISTS (
        SELECT FROM json_array_elements(rules->'assignments') a
        WHERE (a->>'identity', a->>'role') = (e.actor, 'admin'));
END $$;

-- The path is set from the table, so that it is right in a schema of any name, and no temporary table can stand in.
CREATE FUNCTION refuse_unproved_act() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_has_role((SELECT relowner FROM pg_class WHERE oid = TG_RELID), 'USAGE') THEN RETURN NULL; END IF;
    PERFORM set_config('search_path', 'pg_catalog, ' || quote_ident(TG_TABLE_SCHEMA) || ', pg_temp', true);
    IF is_proved(NEW) THEN RETURN NULL; END IF;
    RAISE EXCEPTION USING
        MESSAGE = 'An act must be proved: ' || NEW.type || ' as ' || quote_literal(NEW.actor)
                  || ' is refused to the role ' || quote_ident(current_user),
        HINT = 'Use that identity''s own key or database role, or a server that vouches for it.',
        ERRCODE = 'insufficient_privilege';
END $$;

GRANT EXECUTE ON FUNCTION little_endian, ed25519_reduce, ed25519_power, ed25519_point, ed25519_add, ed25519_verifies,
    is_signed_by, is_inherited_rightly, is_proved TO PUBLIC;

-- Postgres prepares the condition for each statement, so it is kept short. A run's ordinary events fail its first test.
CREATE TRIGGER acts_are_proved AFTER INSERT ON events FOR EACH ROW WHEN (CASE
    WHEN NOT starts_with(NEW.stream, 'run/')
    THEN NEW.stream ~ '^(profile|database-roles|token/|sign-in/|source/)' OR NEW.type = 'quarantine.acknowledged'
        OR CASE WHEN NEW.type = 'stream.quarantined' AND starts_with(NEW.stream, 'quarantine/source/')
           THEN NEW.data->>'advisory' IS DISTINCT FROM 'true' END
    WHEN NEW.type = ANY ('{approval.decided, approval.refused, approval.decision_excused, conflict.ruled,
        effect.resolved, effect.corrected, effect.reinstated, effect.misreading_accepted, step.messages_dismissed,
        effect.extra_settled, effect.set_aside}')
    THEN true
    WHEN NEW.type = ANY ('{effect.confirmed, effect.not_done, effect.compensated, effect.kept, effect.extra_found}')
    THEN NEW.data->>'source' = 'person'
    WHEN NEW.type = ANY ('{run.gap_closed, signal.closed}') THEN NEW.data->>'by_person' = 'true'
    WHEN NEW.type = 'step.inherited' THEN NEW.version <> 2 OR NEW.data->'approval' IS NOT NULL
    WHEN NEW.type = 'inbound.handled' THEN NEW.data->>'verdict' = 'dismissed'
END) EXECUTE FUNCTION refuse_unproved_act();
"""


def upgrade() -> None:
    for script in (_ED25519, _GUARD):
        op.get_bind().exec_driver_sql(script)
