# needs: php
produce() { php -r 'file_put_contents("f", "locked", LOCK_EX); mkdir("d"); copy("f", "d/g"); file_put_contents("i.php", "<?php return 7;");'; }
consume() { php -r 'echo file_get_contents("f"), filesize("d/g"), include "./i.php"; print_r(glob("*")); print_r(scandir("d"));'; }
