"""A Caffe net's data layer says how it takes its pixels, and a deploy file does not."""

import numpy as np
import pytest
from caffe_files import load

import timlcy

FRAME = np.full((4, 4, 3), (200, 100, 20), np.uint8)
HEAD = """layer { name: "fc" type: "InnerProduct" bottom: "x" top: "y"
    inner_product_param { num_output: 2 bias_term: false } }"""
WEIGHTS = {"fc": [np.ones((2, 48), np.float32)]}


@pytest.mark.parametrize("means, first", [((104, 117, 123), 20), ((123, 117, 104), 200)])
def test_imagenets_mean_shows_the_order_of_the_colours(tmp_path, means, first):
    values = " ".join(f"mean_value: {mean}" for mean in means)
    data = f'layer {{ name: "x" type: "Data" top: "x" transform_param {{ {values} }} }}'
    net = load(tmp_path, data + HEAD, WEIGHTS, input_shape=(3, 4, 4))
    assert net.preprocess(FRAME)[0, 0, 0, 0] == first


def test_a_deploy_file_takes_no_pictures_without_options(tmp_path):
    net = load(tmp_path, 'input: "x" input_shape { dim: [1, 3, 4, 4] }' + HEAD, WEIGHTS)
    with pytest.raises(timlcy.Error, match="--preprocess caffe"):
        net.classify(FRAME)
