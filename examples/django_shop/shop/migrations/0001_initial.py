from django.db import migrations, models


def add_teapots(apps, schema_editor):
    apps.get_model("shop", "Product").objects.create(name="teapot", stock=10)


class Migration(migrations.Migration):
    initial = True
    operations = (
        migrations.CreateModel(
            "Product",
            [("name", models.SlugField(primary_key=True, serialize=False)), ("stock", models.PositiveIntegerField())],
        ),
        migrations.CreateModel(
            "Order",
            [
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("product", models.ForeignKey("shop.product", models.PROTECT)),
                ("quantity", models.PositiveIntegerField()),
                ("status", models.CharField(max_length=20, default="placed")),
            ],
        ),
        migrations.RunPython(add_teapots, migrations.RunPython.noop),
    )
