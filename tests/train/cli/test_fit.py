import pytest
import torch
from typer.testing import CliRunner

from pas_train.cli import app


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method pass", "no method 'pass'. Choose from: baseline"),
        ("--recipe big", "no recipe 'big'"),
        ("--backbone vgg", "no model 'vgg'"),
        ("--benchmark cifar", "no benchmark 'cifar'"),
        ("--epochs 0", "epochs must be between 1"),
        ("--seed -1", "seed must be between 0"),
        ("--name ../x", "cannot name a representation"),
        ("--method all --name x", "--name x names one representation"),
        ("--method baseline --teacher repr-multi", "baseline has no teacher"),
        ("--method pas,fet", "no method 'fet'"),
        ("--method baseline --student-batch 8", "--student-batch has no effect on baseline"),
        ("--student-batch 1", "student_batch must be between 2"),
        ("--spare-rows 1", "--spare-rows has no effect on pas"),
        ("--method pas-plus --spare-rows 2,0", "spare_rows must be between 1"),
        ("--shots 1", "--shots has no effect on pas"),
        ("--method feat --shots one", "takes integers"),
        ("--method feat --shots 0", "shots must be between 1"),
        ("--no-pool", "--no-pool has no effect on pas"),
        ("--method feat --freeze", "feat trains its backbone from scratch"),
        ("--teacher upper-bound", "Choose from: baseline, repr-multi, pas, pas-plus."),
        ("--base-classes 0", "--base-classes takes a fraction above 0"),
        ("--coarse-labels half", "such as 0.5 or 1/3"),
        ("--benchmark inat2019-cl", "cannot be downloaded"),
        ("--class-table t.csv", "--class-table is for your own images"),
        ("--split s.csv", "no split at s.csv"),
        ("--features ..", ".. is not a PAS store"),
        ("--data nowhere", "no directory or table at nowhere"),
        ("--data .", "no images in ."),
    ],
)
def test_invalid_option_prints_one_error_line(arguments, message):
    result = CliRunner().invoke(app, ["fit", *arguments.split()], catch_exceptions=False)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr


@pytest.mark.skipif(torch.cuda.is_available(), reason="the notice is for machines with no GPU")
def test_paper_recipe_on_cpu_suggests_fast_recipe():
    result = CliRunner().invoke(app, ["fit", "--benchmark", "cifar100-cl", "--data", "."])
    assert "--recipe fast" in result.stderr
