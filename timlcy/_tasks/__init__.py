"""What follows from an output's meaning. Each task is a folder here, and a row of `task_table`.

A folder's `predict.py` names its `DECODER`, which turns outputs into results. Its `train.py` names
its `OBJECTIVE`, which has the targets, loss and metric. A `finetune.py` may name its new `HEAD`,
and a `teach.py` its `TEACHING`. Predicting imports only the first.
The files beside the folders hold what several tasks share.
"""
