# Replace ledgerwork.example.com with the address at which Slack reaches `ledgerwork serve`.
# For private channels, add the scope groups:history and the event message.groups.
display_information:
  name: Ledgerwork
  description: Approve, stop and follow runs.
features:
  bot_user:
    display_name: ledgerwork
oauth_config:
  scopes:
    bot:
      - app_mentions:read
      - channels:history
      - chat:write
settings:
  event_subscriptions:
    request_url: https://ledgerwork.example.com/slack/events
    bot_events:
      - app_mention
      - message.channels
  interactivity:
    is_enabled: true
    request_url: https://ledgerwork.example.com/slack/interactivity
  socket_mode_enabled: false
  token_rotation_enabled: false
