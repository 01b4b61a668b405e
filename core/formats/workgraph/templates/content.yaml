name: content
description: Research, then outline, write and check a text. It publishes nothing, since any of its nodes may run again.
placeholders:
  research: research
  brief: brief
  outline: outline
  draft: draft
  edit: edit
  fact_check: fact_check
  final_review: final_review
nodes:
  - {nodeName: research, agent: "{{research}}"}
  - nodeName: planning
    nodeType: subgraph
    graph:
      onDeadEnd: compensate
      nodes:
        - {nodeName: brief, agent: "{{brief}}"}
        - {nodeName: outline, agent: "{{outline}}"}
      edges:
        - {from: brief, to: outline}
        - {from: outline, to: brief, condition: fail, edgeKind: backward}
  - nodeName: writing
    nodeType: subgraph
    graph:
      onDeadEnd: compensate
      nodes:
        - {nodeName: draft, agent: "{{draft}}"}
        - {nodeName: edit, agent: "{{edit}}"}
      edges:
        - {from: draft, to: edit}
        - {from: edit, to: draft, condition: fail, edgeKind: backward}
  - {nodeName: fact_check, agent: "{{fact_check}}"}
  - {nodeName: final_review, agent: "{{final_review}}"}
edges:
  - {from: research, to: planning}
  - {from: planning, to: writing}
  - {from: writing, to: fact_check}
  - {from: fact_check, to: final_review}
  - {from: planning, to: research, condition: fail, edgeKind: backward}
  - {from: planning, to: research, condition: fail, edgeKind: backward, failReason: breaker_tripped, maxLoops: 1}
  - {from: writing, to: planning, condition: fail, edgeKind: backward}
  - {from: writing, to: planning, condition: fail, edgeKind: backward, failReason: breaker_tripped, maxLoops: 1}
  - {from: fact_check, to: writing, condition: fail, edgeKind: backward}
  - {from: fact_check, to: research, condition: fail, edgeKind: backward, failReason: unsupported_claim}
  - {from: final_review, to: writing, condition: fail, edgeKind: backward}
  - {from: final_review, to: planning, condition: fail, edgeKind: backward, failReason: input_underspecified}
