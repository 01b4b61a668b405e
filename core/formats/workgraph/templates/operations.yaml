name: operations
description: >-
  Diagnose a problem and plan a change, then apply it and check it. No edge leads back past the change, so it is applied
  once. If it or its check fails, it is rolled back. Either way, a report follows.
placeholders:
  triage: triage
  diagnose: diagnose
  runbook: runbook
  risk_review: risk_review
  apply: apply
  health_check: health_check
  rollback: rollback
  report: report
nodes:
  - nodeName: planning
    nodeType: subgraph
    graph:
      nodes:
        - {nodeName: triage, agent: "{{triage}}"}
        - {nodeName: diagnose, agent: "{{diagnose}}"}
        - {nodeName: runbook, agent: "{{runbook}}"}
        - {nodeName: risk_review, agent: "{{risk_review}}"}
      edges:
        - {from: triage, to: diagnose}
        - {from: diagnose, to: runbook}
        - {from: runbook, to: risk_review}
        - {from: diagnose, to: triage, condition: fail, edgeKind: backward}
        - {from: runbook, to: diagnose, condition: fail, edgeKind: backward}
        - {from: risk_review, to: runbook, condition: fail, edgeKind: backward}
        - {from: risk_review, to: diagnose, condition: fail, edgeKind: backward, failReason: input_underspecified}
  - {nodeName: apply, agent: "{{apply}}"}
  - {nodeName: health_check, agent: "{{health_check}}"}
  - nodeName: recovery
    nodeType: subgraph
    description: A rollback that fails needs a person, so it is a subgraph's entry, which has no failure edge.
    graph:
      nodes:
        - {nodeName: rollback, agent: "{{rollback}}"}
  - nodeName: reporting
    nodeType: subgraph
    remediationFrom: recovery
    graph:
      nodes:
        - {nodeName: report, agent: "{{report}}"}
edges:
  - {from: planning, to: apply}
  - {from: apply, to: health_check}
  - {from: health_check, to: reporting}
  - {from: recovery, to: reporting}
  - {from: apply, to: recovery, condition: fail}
  - {from: health_check, to: recovery, condition: fail}
