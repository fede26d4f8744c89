"""The stages that turn documents into a prepared corpus."""
