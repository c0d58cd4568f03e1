"""What a case can be. Each kind of input has its own folder, and a line here."""

INPUTS = {
    "image": "tfp_uq.inputs.image.preprocessing:Preprocessing",
    "vector": "tfp_uq.inputs.vector.vector:Vector",
    "bag": "tfp_uq.inputs.bag.bag:Bag",
    "volume": "tfp_uq.inputs.volume.volume:Volume",
    "joined": "tfp_uq.inputs.joined.rule:Joined",
}
