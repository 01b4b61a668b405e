"""The scenes, in order. Each is a module with a `TITLE` and `play(stage, tell)`, and starts with two live workers."""

from ledgerwork.ops.demo.scenes import crash, dispute, forgery, late_report, refund, silence, unaccepted

SCENES = (crash, silence, late_report, forgery, refund, unaccepted, dispute)
