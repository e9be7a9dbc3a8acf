"""Generated tasks, with networkx as the oracle."""

from collections import Counter
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from helpers import tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from lyot_ray import Chain, Dag, Flower, InputError, Star, Tree, TwinDag, UniformTree
from lyot_ray.config.resolve import resolve
from lyot_ray.methods.labelled import Path, Ring
from lyot_ray.tasks.audit import audit
from lyot_ray.tasks.files import TaskFile
from lyot_ray.tasks.graph_sampler import GraphSampler
from lyot_ray.tasks.shortcuts import shortcut_wins
from lyot_ray.tasks.splits import Split
from lyot_ray.training.data import RunData

twin_families = st.one_of(
    st.builds(Star, arms=st.integers(1, 4), length=st.integers(1, 6)),
    st.builds(Chain, length=st.integers(1, 10)),
    st.builds(Tree, nodes=st.sampled_from([10, 14, 20])),
    st.just(UniformTree()),
    st.builds(TwinDag, max_edges=st.sampled_from([26, 40, 182])),
)
seeds = st.integers(0, 1000)


def graphs(family, seed):
    rng, ids = np.random.default_rng(seed), family.size().nodes
    tasks = family.draw(8, rng, ids + 3).renamed(rng, ids).reordered(rng)
    for row in range(len(tasks)):
        graph = nx.DiGraph([edge for edge in tasks.edges[row].tolist() if edge[0] >= 0])
        yield tasks[row : row + 1], graph, tasks.root[row], tasks.target[row], tasks.distractor[row]


def edge_sets(tasks):
    return {frozenset(map(tuple, edges)) for edges in tasks.edges.tolist()}


@given(twin_families, seeds)
def test_the_distractor_is_the_targets_image_in_an_unreachable_twin(family, seed):
    for _, graph, root, target, distractor in graphs(family, seed):
        assert set(graph) == set(range(family.size().nodes))
        assert nx.has_path(graph, root, target)
        assert not nx.has_path(graph, root, distractor)
        (twin_root,) = (n for n in nx.ancestors(graph, distractor) if not graph.in_degree(n))
        hops = nx.shortest_path_length(graph, root)
        assert hops[target] == max(hops.values())
        assert hops[target] == nx.shortest_path_length(graph, twin_root, distractor)
        assert graph.in_degree(target) == graph.in_degree(distractor)
        assert graph.out_degree(target) == graph.out_degree(distractor)
        assert nx.is_isomorphic(graph.subgraph(hops), graph.subgraph(set(graph) - set(hops)))


@given(st.one_of(twin_families, st.just(Dag())), seeds)
def test_rings_and_paths(family, seed):
    for task, graph, root, target, distractor in graphs(family, seed):
        assert nx.is_directed_acyclic_graph(graph)
        assert not nx.has_path(graph, root, distractor)
        paths = list(nx.all_shortest_paths(graph, root, target))
        assert task.depth[0] == len(paths[0]) - 1 <= family.size().depth
        for hops in range(1, task.depth[0] + 1):
            ring, path = (set(np.flatnonzero(c.valid_nodes(task, hops))) for c in (Ring(), Path()))
            assert ring == nx.descendants_at_distance(graph, root, hops)
            assert path == {each[hops] for each in paths}


@pytest.mark.parametrize("shuffle_nodes", [False, True])
def test_splits_share_no_graph_even_where_draws_collide(shuffle_nodes):
    # There are only 360 such graphs.
    sizes = {"data": {"validation_graphs": 10, "test_graphs": 10, "train_graphs": 200}}
    config = tiny({"task": Chain(length=2), "shuffle_nodes": shuffle_nodes}, sizes)
    data, rng = RunData(config), np.random.default_rng(0)
    splits = [edge_sets(data.split(split)) for split in Split]
    assert [len(each) for each in splits] == [10, 10, 200]
    splits[Split.TRAIN] |= edge_sets(data.sampler.fresh(3000, rng))
    splits[Split.TRAIN] |= edge_sets(data.sampler.renamed(data.split(Split.TRAIN), rng))
    assert not any(a & b for a, b in combinations(splits, 2))


def test_a_family_too_small_for_its_splits_is_refused():
    with pytest.raises(InputError, match="too small"):
        GraphSampler(Chain(length=2), 31, 6).distinct(Split.TEST, 1000, np.random.default_rng(0))


@pytest.mark.parametrize(
    "family", [Star(), Chain(), Tree(), TwinDag()], ids=lambda family: family.name
)
@pytest.mark.parametrize("split", [Split.TEST, Split.TRAIN])
def test_no_id_position_or_degree_predicts_the_answer(family, split):
    tasks = GraphSampler(family, 31, max(22, family.size().nodes)).distinct(
        split, 3000, np.random.default_rng(0)
    )
    for share in audit({"tasks": [TaskFile(tasks, 0 * tasks.depth, True)]})["shortcuts"].values():
        assert share == pytest.approx(0.5, abs=0.03)


def test_every_labelled_tree_is_as_likely_as_any_other():
    edges = UniformTree(nodes=8, min_depth=1, max_depth=3).components(
        8000, np.random.default_rng(0)
    )
    counts = Counter(frozenset(map(tuple, tree)) for tree in edges.tolist())
    assert len(counts) == 4**2  # Cayley's formula
    assert stats.chisquare(list(counts.values())).pvalue > 0.01


def test_tree20_has_the_published_size_and_depths():
    tasks = UniformTree().draw(20_000, np.random.default_rng(0), 40)
    assert tasks.edges.shape[1] == 38
    assert 3 <= tasks.depth.min() < tasks.depth.max() <= 16
    assert tasks.depth.mean() == pytest.approx(8.216, abs=0.04)  # exact, by counting such trees


@given(st.sampled_from([Dag(), TwinDag()]), seeds)
def test_the_distance_from_a_source(family, seed):
    for task, graph, _, target, distractor in graphs(family, seed):
        sources = [node for node in graph if not graph.in_degree(node)]
        hops = nx.multi_source_dijkstra_path_length(graph, sources)
        expected = (1 + np.sign(hops[target] - hops[distractor])) / 2
        assert shortcut_wins(task)["farther_from_a_source"].tolist() == [expected]
        assert expected == 0.5 or family == Dag()


def test_a_twinned_dag_has_paths_that_meet():
    tasks = TwinDag().draw(200, np.random.default_rng(0), 28)
    assert set(tasks.depth) == {3, 4, 5, 6}
    assert (tasks.edges[..., 0] >= 0).sum(axis=1).mean() > 39


def test_star2x5_is_spelled_as_on_the_card():
    config = resolve("card")
    tasks = RunData(config).sampler.fresh(1, np.random.default_rng(0))
    (prompt,) = tasks.table()["prompt"]
    edges = " | ".join(f"{u} {v}" for u, v in tasks.edges[0])
    first, second = tasks.candidates[0]
    assert prompt == f"<eos> {edges} [Q] {first} {second} [R] {tasks.root[0]}"
    assert (len(prompt.split()), len(config.layout.vocabulary)) == (65, 40)


def test_training_can_draw_ids_from_the_whole_vocabulary():
    def ids_used(settings):
        return set(RunData(tiny(settings)).sampler.fresh(200, np.random.default_rng(0)).root)

    assert ids_used({}) == set(range(10))
    assert ids_used({"data.id_pool": 31}) == set(range(31))


def test_a_flowers_target_is_its_last_hub_and_not_its_deepest_node():
    flower = Flower()
    assert flower.size() == (102, 110, 15)
    tasks = GraphSampler(flower, 102, 102).fresh(4, np.random.default_rng(0))
    for task in (tasks[i : i + 1] for i in range(4)):
        # Each petal has three nodes at one hop, three at two, three at three and one at four.
        rings = np.bincount(task.distance[task.distance > 0]).tolist()
        assert rings == [0, 3, 3, 3, *[4, 3, 3] * 4, 1]
        assert (task.depth, task.on_path.sum(), task.nodes.sum()) == (15, 16, 102)
        into, out_of = ((task.edges[..., end] == task.target).sum() for end in (1, 0))
        assert (into, out_of, task.twin[0, task.target]) == (2, 0, task.distractor)


def test_dags_are_drawn_in_the_shares_of_depth_that_are_asked_for():
    dag = Dag(max_depth=5, depth_shares=(1, 0, 1))
    depths = dag.draw(200, np.random.default_rng(0), 31).depth
    assert set(depths[:20]) == {3, 5}
    assert np.mean(depths == 5) == pytest.approx(0.5, abs=0.1)
    with pytest.raises(ValueError, match="each of the 4 depths"):
        Dag(depth_shares=(1, 1))
    with pytest.raises(InputError, match="hardly any DAG of depth 9"):
        Dag(nodes=20, min_depth=9, max_depth=9, max_edges=9, depth_shares=[1]).draw(
            1, np.random.default_rng(0), 31
        )
