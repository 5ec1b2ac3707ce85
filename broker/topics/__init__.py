"""The replicated state behind MQTT: all of a vhost's sessions and retained messages in one log. No I/O."""
