tilewright_layer(report USES runtime)
