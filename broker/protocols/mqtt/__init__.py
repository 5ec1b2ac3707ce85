"""MQTT 3.1.1 and 5, over `amq.topic` and the vhost's topic log."""
