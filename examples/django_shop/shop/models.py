from django.db import models


class Product(models.Model):
    name = models.SlugField(primary_key=True)
    stock = models.PositiveIntegerField()


class Order(models.Model):
    id = models.UUIDField(primary_key=True)
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveIntegerField()
    status = models.CharField(max_length=20, default="placed")
