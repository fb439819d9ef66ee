tilewright_layer(service USES tuner report)
