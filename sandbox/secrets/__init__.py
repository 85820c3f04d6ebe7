"""What hidden files hold: which values are secret, and the stand-ins that commands get in their place."""
