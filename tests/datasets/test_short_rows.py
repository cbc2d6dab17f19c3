"""A CSV row with fewer cells than the header is refused, unless only blank cells are omitted."""

import pytest

import rewardsim_tf as rs


def write_rows(path, rows):
    path.write_text("\n".join(["episode,x,y,action,reward,terminated", *rows]))
    return path


def make_rows(nonterminal_suffix):
    suffixes = [nonterminal_suffix] * 4 + [",1"]
    return [f"{index // 5},{index % 5},1,{index % 2},0{suffixes[index % 5]}" for index in range(50)]


def test_row_that_lacks_a_middle_cell_is_refused_with_its_line(tmp_path):
    rows = make_rows(",0")
    rows[12] = "2,2,0,0,0"
    with pytest.raises(rs.RewardSimError, match=r"line 14, column 6: expected 6 cells.*got 5"):
        rs.inspect(write_rows(tmp_path / "log.csv", rows))


def test_blank_and_omitted_trailing_cells_are_read(tmp_path):
    one_blank = make_rows(",0")
    one_blank[12] = "2,2,1,0,0,"
    for rows in (one_blank, make_rows("")):
        report = rs.inspect(write_rows(tmp_path / "log.csv", rows))
        assert (report["episodes"], report["steps"]) == (10, 50)
