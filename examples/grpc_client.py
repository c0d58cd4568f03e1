"""Ask TF Serving about images over gRPC: python grpc_client.py localhost:8500 IMAGE..."""

import json
import sys
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

address, *files = sys.argv[1:]
request = predict_pb2.PredictRequest(model_spec={"name": "uq"})
request.inputs["image_bytes"].CopyFrom(tf.make_tensor_proto([Path(file).read_bytes() for file in files]))
reply = prediction_service_pb2_grpc.PredictionServiceStub(grpc.insecure_channel(address)).Predict(request, timeout=30)
names = ("prediction", "probabilities", "refer", "refer_reason")
for answer in zip(*(tf.make_ndarray(reply.outputs[name]).tolist() for name in names), strict=True):
    print(json.dumps(dict(zip(names, answer, strict=True)), default=bytes.decode))
