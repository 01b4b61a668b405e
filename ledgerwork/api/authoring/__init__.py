"""Declaring an app: its steps, workflows, schedules and channels. Nothing here touches the database."""
