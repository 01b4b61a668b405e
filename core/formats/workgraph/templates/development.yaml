name: development
description: Research, then design, build and accept a change to software. A stage that gets nowhere goes back a stage.
placeholders:
  research: research
  prd: prd
  sdd: sdd
  design_review: design_review
  impl: impl
  test: test
  code_review: code_review
  acceptance: acceptance
nodes:
  - {nodeName: research, agent: "{{research}}"}
  - nodeName: planning
    nodeType: subgraph
    graph:
      onDeadEnd: compensate
      nodes:
        - {nodeName: prd, agent: "{{prd}}"}
        - {nodeName: sdd, agent: "{{sdd}}"}
        - {nodeName: design_review, agent: "{{design_review}}"}
      edges:
        - {from: prd, to: sdd}
        - {from: sdd, to: design_review}
        - {from: sdd, to: prd, condition: fail, edgeKind: backward}
        - {from: design_review, to: sdd, condition: fail, edgeKind: backward}
        - {from: design_review, to: prd, condition: fail, edgeKind: backward, failReason: input_underspecified}
  - nodeName: building
    nodeType: subgraph
    graph:
      onDeadEnd: compensate
      nodes:
        - {nodeName: impl, agent: "{{impl}}"}
        - {nodeName: test, agent: "{{test}}"}
        - {nodeName: code_review, agent: "{{code_review}}"}
      edges:
        - {from: impl, to: test}
        - {from: test, to: code_review}
        - {from: test, to: impl, condition: fail, edgeKind: backward}
        - {from: code_review, to: impl, condition: fail, edgeKind: backward}
  - {nodeName: acceptance, agent: "{{acceptance}}"}
edges:
  - {from: research, to: planning}
  - {from: planning, to: building}
  - {from: building, to: acceptance}
  - {from: planning, to: research, condition: fail, edgeKind: backward}
  - {from: planning, to: research, condition: fail, edgeKind: backward, failReason: breaker_tripped, maxLoops: 1}
  - {from: building, to: planning, condition: fail, edgeKind: backward}
  - {from: building, to: planning, condition: fail, edgeKind: backward, failReason: breaker_tripped, maxLoops: 1}
  - {from: acceptance, to: building, condition: fail, edgeKind: backward}
  - {from: acceptance, to: planning, condition: fail, edgeKind: backward, failReason: input_underspecified}
