import re
import unicodedata

import numpy as np
import pandas as pd
import pytest

from rewardsim_tf.core.errors import RewardSimError
from rewardsim_tf.datasets import open_dataset
from rewardsim_tf.settings.data import DataSettings
from tests import formats
from tests.helpers import Corridor, collect_random_episodes, read_episodes, serialize_episodes

CLEAN = """episode,step,x,y,action,reward,terminated
1,0,0.5,2,left,0,false
1,1,1.5,-2,right,1,true
2,0,2.5,4,right,0,false
2,1,3.5,4,None,0,false
"""
LINES = CLEAN.splitlines(keepends=True)
WITH_NOTES = CLEAN.replace("terminated", "terminated,note")


def get_frames(episodes):
    return [episode.observations["observation"].tolist() for episode in episodes]


def test_clean_table(read_csv):
    first, second = read_csv(CLEAN)
    assert get_frames([first]) == [[[0.5, 2], [1.5, -2]]]
    assert (first.actions.tolist(), first.rewards.tolist()) == (["left", "right"], [0, 1])
    assert (first.terminated, second.terminated, second.actions[1]) == (True, False, "None")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        *(CLEAN.replace(",", separator) for separator in ("\t", ";", "|", " ", " , ")),
        "# " + CLEAN.replace(",", " "),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",,\n", "\n,,,,,,\n \n")),
        CLEAN.replace("false", "").replace("true", "Yes"),
        WITH_NOTES.replace("false", "false,no reward", 1),
        WITH_NOTES.replace("true", 'true,"two\nlines"'),
        WITH_NOTES.replace(",", "\t").replace("true", "true\tcells 1,2"),
        CLEAN.replace("-", "\u2212"),
        CLEAN.replace("1.5", "np.float32(1.5)"),
        CLEAN.replace("\n1,1", "\n,1"),
        CLEAN.replace("\n1,1", "\n1.0,1"),
        re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
        "My log, of action, and so on\n\nsep=,\n" + CLEAN,
        "Columns: state, action, reward\n" + CLEAN,
        LINES[0].upper() + "".join(LINES[1:]),
        "".join(LINES[index] for index in (0, 2, 3, 1, 4)),
        "".join(LINES[index] for index in (0, 1, 2, 0, 3, 4)),
    ],
)
def test_saved_variant_equals_clean_table(read_csv, text):
    assert serialize_episodes(read_csv(text)) == serialize_episodes(read_csv(CLEAN))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_encoding_keeps_accents(read_csv, encoding):
    episodes = read_csv("Données\n" + CLEAN.replace("left", "Sië Südö €"), encoding=encoding)
    assert episodes[0].actions.tolist() == ["Sië Südö €", "right"]


def test_encoding_setting(read_csv):
    episodes = read_csv(CLEAN.replace("left", "左"), {"data.encoding": "shift_jis"}, "shift_jis")
    assert episodes[0].actions[0] == "左"


def test_names_are_unicode_normalized(read_csv):
    decomposed = unicodedata.normalize("NFD", "é")
    (episode,) = read_csv(f"obs,action,reward\né,é,0\n{decomposed},{decomposed},1\n")
    assert episode.actions.tolist() == get_frames([episode])[0] == ["é", "é"]


@pytest.mark.parametrize(
    ("row", "decimal", "expected"),
    [
        ('"1,250.5",0,1', "auto", 1250.5),
        ("1.250,5;0;1", "auto", 1250.5),
        ("1\xa0250,5;0;1", "auto", 1250.5),
        ("1,250;0;1", "auto", 1.25),
        ("1.250;0;0.5", "auto", 1.25),
        ("1.250;0;1", "point", 1.25),
        ('"1,250",0,1', "comma", 1.25),
    ],
)
def test_decimal_mark(read_csv, row, decimal, expected):
    header = "x;action;reward" if ";" in row else "x,action,reward"
    assert get_frames(read_csv(f"{header}\n{row}\n", {"data.decimal": decimal})) == [[expected]]


def test_first_fraction_may_be_in_later_chunk(read_csv, small_chunks):
    first, second = read_csv(
        "x\taction\treward\tdone\n" + "1\t0\t0\t0\n" * 150 + "1\t0\t0\t1\n2,5\t0\t0\t0\n"
    )
    assert first.observations["observation"].dtype == np.float64
    assert get_frames([second]) == [[2.5]]


def test_long_header_is_read(read_csv):
    names = [f"obs_{index}_{'x' * 700}" for index in range(200)]
    text = "\t".join([*names, "action", "reward"]) + "\n" + "\t".join(["1"] * 202)
    assert get_frames(read_csv(text)) == [[[1] * 200]]


@pytest.mark.parametrize("header", ["x,y,next_y,next_x", "x,y,y_next,x_next"])
def test_next_columns_pair_by_name(read_csv, header):
    assert get_frames(read_csv(f"{header},action,reward\n1,2,4,3,0,1\n")) == [[[1, 2], [3, 4]]]


def test_row_without_action_is_final_observation(read_csv):
    text = "state,action,reward,done\n1,0,0,0\n2,1,1,1\n3,,,\n4,0,-1,0\n5,,-100,1\n6,1,1,1\n"
    episodes = read_csv(text)
    assert get_frames(episodes) == [[1, 2, 3], [4, 5], [6]]
    assert [episode.actions.tolist() for episode in episodes] == [[0, 1], [0], [1]]
    assert [episode.rewards.tolist() for episode in episodes] == [[0, 1], [-101], [1]]


def test_final_row_may_have_blank_step(read_csv):
    text = "ep,t,obs,action,reward\n1,,7,,\n1,1,6,1,1\n1,0,5,0,0\n"
    assert get_frames(read_csv(text)) == [[5, 6, 7]]


@pytest.mark.parametrize(
    ("name", "settings"), [("env_id", {}), ("worker", {"data.fields.episode": ["worker", "ep"]})]
)
def test_compound_episode_key(read_csv, name, settings):
    text = f"{name},ep,obs,action,reward\n0,0,1,0,0\n1,0,2,0,0\n0,0,3,0,1\n1,1,4,0,1\n"
    assert get_frames(read_csv(text, settings)) == [[1, 3], [2], [4]]


def test_every_file_uses_first_column_order(tmp_path):
    (tmp_path / "a.csv").write_text("x,y,action,reward\n1,2,0,1\n")
    (tmp_path / "b.csv").write_text("Y,X,action,reward\n2,1,0,1\n")
    assert get_frames(read_episodes(tmp_path)) == [[[1, 2]], [[1, 2]]]
    dataset = open_dataset(DataSettings(path=str(tmp_path / "b.csv")), column_order=["x", "y"])
    assert get_frames(dataset.shards[0]()) == [[[1, 2]]]


@pytest.mark.parametrize("dropped", [[], ["step"]])
def test_episodes_continue_across_files(tmp_path, small_chunks, dropped):
    episodes = collect_random_episodes(Corridor(), 30)
    table = formats.to_table(episodes, tmp_path).drop(columns=dropped)
    for index, shard in table.groupby(table.index // 70):
        shard.to_parquet(tmp_path / f"part-{index}.parquet")
    assert serialize_episodes(read_episodes(tmp_path)) == serialize_episodes(episodes)


def test_files_that_reuse_ids_are_not_joined(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text("ep,obs,action,reward\n0,1,0,0\n1,2,0,0\n")
    assert get_frames(read_episodes(tmp_path)) == [[1], [2], [1], [2]]


def test_shuffled_rows_are_sorted_across_partitions(tmp_path, small_chunks):
    episodes = collect_random_episodes(Corridor(), 60)
    table = formats.to_table(episodes, tmp_path).sample(frac=1, random_state=0)
    table.to_csv(tmp_path / "log.csv")
    assert len(open_dataset(DataSettings(path=str(tmp_path))).shards) > 5
    assert serialize_episodes(read_episodes(tmp_path)) == serialize_episodes(
        episodes[i] for i in table.episode.unique()
    )


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[[1, 2, 3], [4, 5, 6]]", [[1, 2, 3], [4, 5, 6]]),
        ("[[1. 2.]\n [3. 4.5]]", [[1, 2], [3, 4.5]]),
        ("(3, 1, False)", [3, 1, 0]),
        ("(3,)", [3]),
        ("[np.float32(3.0), np.True_]", [3, 1]),
        ("array([1.5, 2. ], dtype=float32)", [1.5, 2]),
        ("True", 1),
        ("x", "x"),
    ],
)
def test_observation_cell(read_csv, cell, expected):
    assert get_frames(read_csv(f'obs,action,reward\n"{cell}",0,1\n')) == [[expected]]


def test_text_columns_setting(read_csv):
    text = "card,action,reward\n2,0,0\n3,0,0\nK,0,1\n"
    assert get_frames(read_csv(text, {"data.text_columns": ["card"]})) == [["2", "3", "K"]]


def test_parquet_nested_lists_and_structs(tmp_path):
    observations = [{"grid": [[1, 2], [3, 4]], "room": "hall"}] * 2
    pd.DataFrame({"obs": observations, "action": 0, "reward": 1}).to_parquet(tmp_path / "log.pq")
    leaves = read_episodes(tmp_path)[0].observations
    assert leaves["observation.grid"].tolist() == [[[1, 2], [3, 4]]] * 2
    assert leaves["observation.room"].tolist() == ["hall"] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1.5", "n/a"), 'line 3, column "x": expected a number, got "n/a"'),
        ("Title\n\n" + CLEAN.replace("\n1,1,1.5", "\n\n1,1,t"), 'line 6, column "x".*got "t"'),
        (WITH_NOTES.replace("true", 'true,"a\nb"').replace("3.5", "?"), 'line 6, column "x"'),
        (CLEAN.replace("1.5", '"1,500"'), 'line 3, column "x".*got "1,500"'),
        ("x;action;reward\n1.250;0;1\n", 'line 2, column "x".*data.decimal'),
        ("x\taction\treward\n1,250\t0\t1\n", 'line 2, column "x".*got "1,250"'),
        ("x,y,action,reward\n1,5%,0,1\n", 'line 2, column "y".*got "5%"'),
        (CLEAN.replace("right,1", "right,(1.5)"), r'line 3, column "reward".*got "\(1.5\)"'),
        (CLEAN.replace("right,1", "right,true"), 'line 3, column "reward".*got "true"'),
        (CLEAN.replace("true", "maybe"), 'line 3, column "terminated".*got "maybe"'),
        (CLEAN.replace("3.5,4", "3.5,"), 'line 5, column "y".*got a blank or NaN'),
        (CLEAN.replace("3.5", "inf"), 'line 5, column "x".*got "inf"'),
        (CLEAN.replace("left", ""), 'line 2, column "action": expected a name'),
        (CLEAN.replace("true", "true,7"), 'line 3, column 8.*extra cell "7"'),
        ("Title\n" + CLEAN.replace("true", "true,7,8,9"), "line 4: expected 7 cells"),
        (CLEAN.replace("None", '"None'), "line 5: a quote is opened"),
        (WITH_NOTES.replace("false", 'false,"a', 2), "line 2: the quoted cell"),
        (CLEAN + "2,3,1,1,left,0,false\n", 'line 6, column "step": step 3 follows step 1'),
        (CLEAN + LINES[4], 'line 6, column "step": step 1 follows step 1'),
        ("obs,action,reward\n[1 2],0,1\n[1 2 3],0,1\n", 'line 3, column "obs".*same shape'),
        ("obs,action,reward\n[1 ... 2],0,1\n", 'line 2, column "obs"'),
        (CLEAN.replace("x,y", "x,X"), "two columns named 'x'"),
        (CLEAN.replace("action", "move"), "data.fields.action"),
        ("frame_number,x,action,reward\n1,2,0,1\n", "'frame_number' and 'x'"),
        ("image,action,reward\ngone.png,0,1\n", 'line 2, column "image": Can.t read the image'),
        ("x\x1b[2J,action,reward\n1,0,1\n\x1b,0,1\n", r'column "x\\x1b\[2J".*got "\\x1b"'),
        (LINES[0], "no rows"),
        ("", "no header"),
    ],
)
def test_invalid_table_names_location_and_value(read_csv, text, message):
    with pytest.raises(RewardSimError, match=f"log.csv.*{message}"):
        read_csv(text)
