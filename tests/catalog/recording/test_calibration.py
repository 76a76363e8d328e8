import numpy as np
import pytest

from framepipe import ConfigError, Pipeline
from framepipe.catalog.recording.calibration import calibration_of, units_per_meter_of
from tests.catalog.recording.bags import COLOUR, DEPTH, Bag, colour, depth, png, streams

K = [[8, 0, 4.5], [0, 9, 2.5], [0, 0, 1]]
INFO = "/camera/color/camera_info"


def test_a_real_realsense_agrees_with_its_sdk(data):
    path = str(data / "realsense_bag/single_depth_color_640x480.bag")
    ours, theirs = (calibration_of(path, f"*/{name}_0/image/data") for name in ("Color", "Depth"))
    assert ours.intrinsics[:2].ravel() == pytest.approx([613.204, 0, 319.939, 0, 613.419, 239.183], abs=1e-3)
    assert (theirs.size, theirs.reference, any(theirs.distortion)) == ((640, 480), ours.reference, False)
    # pyrealsense2's depth.get_extrinsics_to(color)
    rotation = [
        [0.999863, -0.01031, 0.0129259],
        [0.0103087, 0.999947, 0.00017303],
        [-0.012927, -4e-5, 0.999916],
    ]
    to_colour = np.linalg.inv(ours.to_reference) @ theirs.to_reference
    assert to_colour[:3] == pytest.approx(np.c_[rotation, [0.0143113, 0.000602306, 0.000610804]], abs=1e-6)
    assert units_per_meter_of(path, "*/Depth_0/image/data") == 1000


@pytest.mark.parametrize("container", ["bag", "db3-message"])
def test_camera_info_and_static_transforms(tmp_path, container):
    bag = Bag(container).pairs(1).camera_info(INFO, K, (0.1, -0.2, 0.01, 0.02, 0.3))
    bag.camera_info("/camera/depth/camera_info", K, (0.1, 0.2, 0.3, 0.4), "equidistant")
    bag.static("base", "link", (1, 0, 0), (0, 0, 0.5**0.5, 0.5**0.5)).static("link", "/cam", (0.5, 0, 0))
    path = str(bag.save(tmp_path))
    ours, theirs = calibration_of(path, COLOUR), calibration_of(path, DEPTH)
    assert (ours.intrinsics.tolist(), ours.size, ours.model) == (K, (10, 6), "opencv")
    assert ours.distortion == (0.1, -0.2, 0.01, 0.02, 0.3, 0, 0, 0)
    assert ours.to_reference @ (1, 0, 0, 1) == pytest.approx((1, 1.5, 0, 1))
    assert (theirs.model, theirs.distortion) == ("fisheye", (0.1, 0.2, 0.3, 0.4))
    assert (ours.reference, theirs.reference) == ("base", "depth")


def test_a_rectified_topic_has_the_projection_and_no_distortion(tmp_path):
    topic, projection = (
        "/camera/color/image_rect_color/compressed",
        [[7, 0, 4, 0], [0, 7, 3, 0], [0, 0, 1, 0]],
    )
    bag = Bag().compressed(topic, png(colour(0)), "png").camera_info(INFO, K, (0.1,) * 5, p=projection)
    found = calibration_of(str(bag.save(tmp_path)), topic)
    assert (found.intrinsics.tolist(), any(found.distortion)) == ([row[:3] for row in projection], False)


def test_binning_and_region(tmp_path):
    whole = [[100, 0, 19.5], [0, 100, 9.5], [0, 0, 1]]
    bag = Bag().pairs(1).camera_info(INFO, whole, binning=2, roi=(10, 4, 12, 20), size=(40, 20))
    found = calibration_of(str(bag.save(tmp_path)), COLOUR)
    assert (found.size, found.intrinsics.tolist()) == ((10, 6), [[50, 0, 4.5], [0, 50, 2.5], [0, 0, 1]])


def test_no_calibration_and_an_unknown_lens(tmp_path):
    path = str(Bag().pairs(1).camera_info(INFO, np.zeros(9)).save(tmp_path))
    assert calibration_of(path, COLOUR) is calibration_of(path, DEPTH) is None
    with pytest.raises(ConfigError, match="'Ftheta'"):
        calibration_of(str(Bag().pairs(1).camera_info(INFO, K, (0.9,), "Ftheta").save(tmp_path, "b")), COLOUR)


def test_units(tmp_path):
    bag, device = Bag().pairs(1), "/device_0/sensor_0"
    bag.image("/float", np.ones((2, 2), np.float32), "32FC1").image("/plain", depth(0), "mono16")
    bag.compressed("/packed", bytes(12) + png(depth(0)), "16UC1; compressedDepth")
    bag.image(f"{device}/Depth_0/image/data", depth(0), "mono16")
    bag.add(f"{device}/option/Depth Units/value", bag.make("std_msgs/Float32", 0.00025))
    path = str(bag.save(tmp_path))
    units = [units_per_meter_of(path, track) for track in (DEPTH, "/float", "/plain", "/packed", "*Depth_0*")]
    assert units == [1000, 1, None, 1000, 4000]


def test_the_texts_of_a_realsense_db3(tmp_path):
    """As the SDK writes them, in version 2.59."""
    bag, colour_0, depth_0 = Bag("db3"), "/device_0/sensor_1/Color_0", "/device_0/sensor_0/Depth_0"
    lens = "width=10;height=6;fx=8;ppx=4.5;fy=9;ppy=2.5;model=Inverse Brown Conrady;coeffs=-0.05,0.06,0,0,0"
    for topic, text in {
        "/device_0/sensor_0/option/Depth_Units/value": "0.000100",
        f"{colour_0}/camera_info": lens,
    }.items():
        bag.add(topic, bag.make("std_msgs/String", text))
    bag.compressed(f"{colour_0}/image/data/compressed", png(colour(0)), "rgb8; png compressed bgr8")
    bag.compressed(
        f"{depth_0}/image/data/compressedDepth", bytes(12) + png(depth(0)), "16UC1; compressedDepth png"
    )
    path = bag.save(tmp_path)
    found = calibration_of(str(path), "*Color*")
    assert (found.size, found.intrinsics.tolist(), found.distortion[:3]) == ((10, 6), K, (-0.05, 0.06, 0))
    (batch,) = Pipeline(preset="realsense", root=path, device="cpu")
    assert batch.depth[0, 0].numpy() == pytest.approx(depth(0) / 10000)


def test_the_unit_of_the_file(tmp_path):
    def keys(*paths):
        return streams(list(paths), units_per_meter="file") | {"device": "cpu"}

    millimetres = Bag().pairs(1).save(tmp_path, "a")
    assert Pipeline(**keys(millimetres)).fetch([0]).depth[0, 0].numpy() == pytest.approx(depth(0) / 1000)
    for name, values, fault in (
        ("32FC1", np.float32, "differ: .*1000, .* 1"),
        ("mono16", np.uint16, "no unit"),
    ):
        bag = Bag().image(COLOUR, colour(0), "rgb8").image(DEPTH, depth(0).astype(values), name)
        with pytest.raises(ConfigError, match=fault):
            Pipeline(**keys(millimetres, bag.save(tmp_path, name)))
