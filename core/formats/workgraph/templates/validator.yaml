name: validator
description: Triage a result, then check its benchmark and its test data.
placeholders:
  triager: triager
  benchmark_check: benchmark_check
  test_data_check: test_data_check
nodes:
  - {nodeName: triager, agent: "{{triager}}"}
  - {nodeName: benchmark_check, agent: "{{benchmark_check}}"}
  - {nodeName: test_data_check, agent: "{{test_data_check}}"}
edges:
  - {from: triager, to: benchmark_check}
  - {from: benchmark_check, to: test_data_check}
  - {from: benchmark_check, to: triager, condition: fail, edgeKind: backward}
  - {from: test_data_check, to: triager, condition: fail, edgeKind: backward}
