from django.db import models


class Item(models.Model):
    name = models.TextField(primary_key=True)
    taken = models.IntegerField(default=0)
