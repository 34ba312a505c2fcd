"""What follows from an output's meaning. Each task is a folder here, and a row of `task_table`.

A folder's `predict.py` names its `DECODER`, which turns outputs into results. Its `train.py` names
its `OBJECTIVE`, which has the targets, loss, metric and new head. Predicting never imports the
second. The files beside the folders hold what several tasks share.
"""
