from framepipe.transforms.join import join


class Transforms:
    def __init__(self, config, device):
        self._steps = config.transforms

    def __call__(self, parts, epoch, positions):
        if self._steps:
            raise NotImplementedError("transforms are being written")
        return join(parts)
