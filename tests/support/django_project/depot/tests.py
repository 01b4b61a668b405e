"""What a user's own tests can do. `test_django.py` runs them with `manage.py test`."""

from contextlib import suppress

from django.core.management import CommandError, call_command
from django.db import IntegrityError, connection, transaction
from django.test import TestCase, TransactionTestCase, override_settings

from depot.models import Item
from depot.workflows import app, ask, attempt, echo, read_async, take_from
from ledgerwork import InvalidValue, NotFound, PayloadError, Refused, RunFailed, UsageError
from ledgerwork.integrations.django import database_url, get_client
from ledgerwork.integrations.django.testing import harness
from support.waiting import PATIENCE, until


class Undo(Exception):
    pass


class WithWorker(TransactionTestCase):
    databases = frozenset({"default", "other", "lite"})

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.enterClassContext(app.worker(queue="default"))

    def test_a_start_and_a_signal_commit_with_a_block_that_has_run_no_query(self):
        connection.close()
        with transaction.atomic():
            run = get_client().start(echo, id="both")
            get_client().run("both").signal("say", {"word": "hello"})
        self.assertEqual(run.result(PATIENCE), {"word": "hello"})

    def test_a_start_and_a_signal_roll_back_with_their_block(self):
        waiting = get_client().start(echo)
        with suppress(Undo), transaction.atomic():
            get_client("clerk").start(echo, id="undone")
            get_client().start_many(echo, [None], ["undone-too"])
            waiting.signal("say", "undone")
            raise Undo
        self.assertRaises(NotFound, get_client().run, "undone")
        self.assertRaises(NotFound, get_client().run, "undone-too")
        with transaction.atomic():
            waiting.signal("say", "kept")
        self.assertEqual(waiting.result(PATIENCE), "kept")

    def test_a_start_joins_an_atomic_request(self):
        self.client.get("/kept")
        with self.assertLogs("django.request"):
            self.assertRaises(RuntimeError, self.client.get, "/failed?fail")
            self.assertRaisesRegex(UsageError, "non_atomic_requests", self.client.get, "/waited?wait")
        self.assertEqual({"kept", "failed", "waited"} & {run.id for run in get_client().runs()}, {"kept"})

    def test_waiting_for_an_uncommitted_run_is_refused_and_for_another_is_not(self):
        signalled, other = get_client().start(echo), get_client().signal_with_start(echo, id="other", signal="say")
        results = []
        with transaction.atomic():
            started = get_client().start(echo)
            signalled.signal("say", 1)
            for run in (started, signalled, get_client().run(started.id)):
                for call, *arguments in [
                    *[(run.result,), (run.wait,), (run.cancel,)],
                    *[(run.state, "x"), (run.request, "x"), (run.stream, "x"), (run.approve, "x")],
                ]:
                    self.assertRaisesRegex(UsageError, "after the block", call, *arguments)
            with suppress(Undo), transaction.atomic():
                other.signal("say")
                raise Undo
            self.assertIsNone(other.result(PATIENCE))
            transaction.on_commit(lambda: results.append(signalled.result(PATIENCE)))
        self.assertEqual(results, [1])

    def test_a_start_in_a_broken_block_raises_djangos_error(self):
        Item.objects.create(name="twice")
        with transaction.atomic():
            self.assertRaises(IntegrityError, Item.objects.create, name="twice")
            self.assertRaises(transaction.TransactionManagementError, get_client().start, echo)

    def test_a_client_with_an_identity_is_on_record_and_has_only_its_roles(self):
        run = get_client("clerk").start(echo)
        self.assertEqual(run.history()[0].actor, "clerk")
        self.assertNotEqual(get_client().identity, "clerk")
        get_client().grant("manager", "admin")
        asked = get_client().start(ask)
        until(lambda: asked.status() == "waiting")
        self.assertRaises(Refused, get_client("clerk").run(asked.id).approve, "approval")
        get_client("manager").run(asked.id).approve("approval")
        self.assertEqual(asked.result(PATIENCE), "manager")
        self.assertRaises(InvalidValue, get_client, Item(name="no name"))

    def test_a_model_instance_is_refused_as_an_input(self):
        for value in (Item(name="teapot"), Item.objects.all()):
            with self.assertRaisesRegex(PayloadError, "input.name is of type .*, which cannot be stored"):
                get_client().start(take_from, {"name": value, "using": "default"})

    def test_a_transactional_step_writes_to_the_test_databases(self):
        for using in self.databases:
            self.assertEqual(get_client().start(take_from, {"name": "a", "using": using}).result(PATIENCE), 1)
            self.assertEqual(Item.objects.using(using).get().taken, 1)

    def test_a_stream_that_was_read_does_not_keep_the_database_from_being_dropped(self):
        run = get_client().signal_with_start(echo, id="streamed", signal="say")
        self.assertEqual([*run.stream("nothing")], [])

    def test_call_command_raises_if_the_command_fails(self):
        call_command("ledgerwork", "inbox")
        self.assertRaises(CommandError, call_command, "ledgerwork", "show", "no-such-run")


class WithHarness(TestCase):
    databases = frozenset({"default", "other", "lite"})

    def setUp(self):
        self.h = self.enterContext(harness(app))

    def test_steps_see_the_tests_rows_and_leave_none(self):
        for using in self.databases:
            Item.objects.using(using).create(name="a", taken=5)
            self.assertEqual(get_client().start(take_from, {"name": "a", "using": using}, id=using).result(), 6)

    test_the_same_in_a_later_test = test_steps_see_the_tests_rows_and_leave_none

    def test_every_kind_of_step_sees_the_tests_rows(self):
        Item.objects.create(name="none")
        self.assertEqual(get_client().start(read_async, {"using": "default"}).result(), 8)

    def test_a_failed_step_rolls_back_only_its_own_writes(self):
        Item.objects.create(name="a")
        self.assertRaises(RunFailed, get_client().start(attempt, {"name": "a", "how": "caught"}).result)
        self.assertEqual(Item.objects.get().taken, 0)

    def test_a_crash_after_the_commit_takes_once(self):
        self.h.crash("take_default")
        self.assertEqual(get_client().start(take_from, {"name": "a", "using": "default"}).result(), 1)
        self.assertEqual(Item.objects.get().taken, 1)


class Declaring(TestCase):
    def test_a_wrong_database_is_named(self):
        with override_settings(LEDGERWORK_DATABASE="lite"):
            self.assertRaisesRegex(InvalidValue, "needs PostgreSQL", get_client)
        with override_settings(LEDGERWORK_DATABASE="defualt"):
            self.assertRaisesRegex(InvalidValue, "Did you mean 'default'", get_client)

    def test_an_async_transactional_step_is_refused(self):
        async def step(): ...

        self.assertRaisesRegex(InvalidValue, "plain `def`", app.transaction, step)

    def test_our_connections_assume_djangos_role(self):
        connection.settings_dict["OPTIONS"]["assume_role"] = "shop owner"
        self.addCleanup(connection.settings_dict["OPTIONS"].pop, "assume_role")
        self.assertIn("options=-c%20role%3Dshop%5C%20owner", database_url())
