from ledgerwork.core.graphs import diagrams
from ledgerwork.core.graphs.expressions import NOTHING
from ledgerwork.core.graphs.model import Graph
from ledgerwork.core.graphs.nodes import Compute
from support.bloge import compiled

GRAPH = """graph g {
    node end : Check {}
    branch on end.ok { true -> each  otherwise -> pause }
    foreach each : x in ctx.xs { node send : send {} }
    wait pause = 5m after end
}"""
STEPS = {("end", ""): "succeeded", ("send", "0"): "succeeded", ("send", "1"): "failed", ("send", "2"): "succeeded"}
STATES = diagrams.tally(compiled(GRAPH), STEPS)


def test_mermaid_shows_bodies_arms_and_states():
    assert diagrams.mermaid(compiled(GRAPH), STATES).splitlines() == [
        "flowchart TD",
        '  n0["end<br>Check<br>succeeded"]:::succeeded',
        '  n1{"branch on end.ok"}',
        '  subgraph n2_body ["each"]',
        '    n2[["each<br>for each item"]]',
        '    n3["send<br>1 failed, 2 succeeded"]:::failed',
        "  end",
        '  n4(["pause<br>duration #34;5m#34;"])',
        "  n0 --> n1",
        '  n1 -->|"true"| n2',
        "  n2 -.-> n3",
        "  n0 --> n4",
        '  n1 -->|"otherwise"| n4',
        "  classDef failed fill:#f5b7b7,color:#000",
        "  classDef succeeded fill:#c4e8c4,color:#000",
    ]


def test_dot_shows_bodies_as_clusters():
    lines = diagrams.dot(compiled(GRAPH), STATES).splitlines()
    assert lines[3:8] == [
        "  subgraph cluster_n2 {",
        '    label="each";',
        '    n2 [label="each\\nfor each item", shape=box3d];',
        '    n3 [label="send\\n1 failed, 2 succeeded", shape=box, style=filled, fillcolor="#f5b7b7"];',
        "  }",
    ]
    assert '  n1 -> n4 [label="otherwise"];' in lines


def test_a_name_is_never_read_as_markup():
    graph = Graph(name="g", nodes=(Compute(name='é"]<b>\\N&%%\n', value=NOTHING),))
    assert diagrams.mermaid(graph).splitlines()[1:] == ['  n0["é#34;#93;#60;b#62;#92;N#38;#37;#37;#92;n"]']
    assert diagrams.dot(graph).splitlines()[1] == r'  n0 [label="é\"]<b>\\N&amp;%%\\n", shape=box];'
